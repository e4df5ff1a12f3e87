// Squared magnitudes of complex Q15 numbers
//
// void dsp_magnitude_squared(uint32_t out[n], const int16_t in[2 * n], size_t n)
//
// out[k] = in[2k]^2 + in[2k + 1]^2, exactly, which is Q30. n may be zero.
// Both arrays are 4-byte aligned. They may be the same buffer, but may not overlap in part.
// Constant time for a given n. (-32768, -32768) gives 2^31 and sets the Q flag.

#include "../common.inc"

out    .req r0
in     .req r1
n      .req r2
groups .req r3

begin_function dsp_magnitude_squared
    push    {r4-r7}
    lsrs    groups, n, #2
    beq     .Lrest

.Lfour:
    ldm     in!, {r4-r7}
    .irp number, r4, r5, r6, r7
        smuad   \number, \number, \number
    .endr
    stm     out!, {r4-r7}
    subs    groups, #1
    bne     .Lfour

.Lrest:
    ands    n, n, #3
    beq     .Ldone
.Lone:
    ldr     r4, [in], #4
    smuad   r4, r4, r4
    str     r4, [out], #4
    subs    n, #1
    bne     .Lone

.Ldone:
    pop     {r4-r7}
    bx      lr
end_of dsp_magnitude_squared
