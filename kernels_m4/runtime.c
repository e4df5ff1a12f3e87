// Stands in for the C library and the random source when a scheme runs on a bare board.
// It is not part of a fetched library. Like newlib, it moves whole words where it can.

#include <stddef.h>
#include <stdint.h>

typedef uint32_t __attribute__((aligned(1), may_alias)) any_word;

// Or GCC would turn each loop into a call of the function that holds it.
#pragma GCC optimize("no-tree-loop-distribute-patterns")

void *memcpy(void *restrict to, const void *restrict from, size_t size) {
    uint8_t *out = to;
    const uint8_t *in = from;
    for (; size >= 4; size -= 4, out += 4, in += 4) *(any_word *)out = *(const any_word *)in;
    while (size--) *out++ = *in++;
    return to;
}

void *memset(void *to, int byte, size_t size) {
    uint8_t *out = to;
    for (; size >= 4; size -= 4, out += 4) *(any_word *)out = (uint8_t)byte * 0x01010101u;
    while (size--) *out++ = (uint8_t)byte;
    return to;
}

// Measurements pass their seeds to the _derand functions, so this only has to refuse.
__attribute__((weak)) int randombytes(uint8_t *out, size_t size) {
    (void)out, (void)size;
    return -1;
}
