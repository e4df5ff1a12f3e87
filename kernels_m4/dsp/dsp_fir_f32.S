// Single-precision FIR filter, four outputs at a time
//
// void dsp_fir_f32(float y[n], const float x[n + taps - 1], const float h[taps], size_t n, size_t taps)
//
// y[i] = sum over k of h[k] * x[i + taps - 1 - k]. The first taps - 1 samples of x are the history: to
// filter a stream, move the last taps - 1 there before the next call. n may be zero, and taps may not.
// y does not overlap x or h.
//
// Each sum starts at +0 with the oldest sample. Every product and every sum is rounded, since on the M4
// a multiply and an add are faster than a fused one.
// Constant time for given n and taps.

#include "../common.inc"

y      .req r0
x      .req r1
h_end  .req r2
n      .req r3
taps   .req r4
sample .req r5
tap    .req r6
count  .req r12
groups .req lr

// s0-s3 are the sums, s4-s7 a window of samples, s8-s11 taps and s12-s15 products.

// Adds one tap's share to the four sums. The newest sample takes the place of one that has left the window.
.macro accumulate h, oldest, second, third, newest
    vldmia  sample!, {\newest}
    vmul.f32 s12, \h, \oldest
    vmul.f32 s13, \h, \second
    vmul.f32 s14, \h, \third
    vmul.f32 s15, \h, \newest
    vadd.f32 s0, s0, s12
    vadd.f32 s1, s1, s13
    vadd.f32 s2, s2, s14
    vadd.f32 s3, s3, s15
.endm

begin_function dsp_fir_f32
    push    {r4-r6, lr}
    ldr     taps, [sp, #16]
    add     h_end, h_end, taps, lsl #2
    lsrs    groups, n, #2
    beq     .Lother_outputs

.Lfour_outputs:
    mov     count, #0
    .irp sum, s0, s1, s2, s3
        vmov    \sum, count
    .endr
    mov     sample, x
    mov     tap, h_end
    vldmia  sample!, {s4-s6}
    lsrs    count, taps, #2
    beq     .Lother_taps
.Lfour_taps:
    vldmdb  tap!, {s8-s11}
    accumulate s11, s4, s5, s6, s7
    accumulate s10, s5, s6, s7, s4
    accumulate s9, s6, s7, s4, s5
    accumulate s8, s7, s4, s5, s6
    subs    count, count, #1
    bne     .Lfour_taps
.Lother_taps:
    ands    count, taps, #3
    beq     .Lstore
.Lone_tap:
    vldmdb  tap!, {s8}
    accumulate s8, s4, s5, s6, s7
    vmov.f32 s4, s5
    vmov.f32 s5, s6
    vmov.f32 s6, s7
    subs    count, count, #1
    bne     .Lone_tap
.Lstore:
    vstmia  y!, {s0-s3}
    adds    x, #16
    subs    groups, groups, #1
    bne     .Lfour_outputs

.Lother_outputs:
    ands    n, n, #3
    beq     .Ldone
.Lone_output:
    mov     count, #0
    vmov    s0, count
    mov     sample, x
    mov     tap, h_end
    mov     count, taps
.Lone_product:
    vldmdb  tap!, {s8}
    vldmia  sample!, {s4}
    vmul.f32 s12, s8, s4
    subs    count, count, #1
    vadd.f32 s0, s0, s12
    bne     .Lone_product
    vstmia  y!, {s0}
    adds    x, #4
    subs    n, #1
    bne     .Lone_output

.Ldone:
    pop     {r4-r6, pc}
end_of dsp_fir_f32
