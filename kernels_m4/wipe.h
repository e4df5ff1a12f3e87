// Clears secrets from the stack, with stores that the compiler may not drop.

#ifndef CYCLEFARM_WIPE_H
#define CYCLEFARM_WIPE_H

#include <stddef.h>
#include <stdint.h>

// More than the frames below a workspace take, with original or with tuned kernels.
#define CALLEE_STACK_BYTES 1024

// `memory` is 8-byte aligned, and `size` a multiple of 8.
static __attribute__((noinline)) void wipe(void *memory, size_t size) {
    typedef volatile uint64_t __attribute__((may_alias)) wiped;
#pragma GCC unroll 8
    for (size_t i = 0; i < size / 8; i++) ((wiped *)memory)[i] = 0;
}

// Overwrites the saved registers and spills that earlier callees left.
static __attribute__((noinline)) void wipe_dead_frames(void) {
    uint64_t frames[CALLEE_STACK_BYTES / 8];
    wipe(frames, sizeof frames);
}

#endif
