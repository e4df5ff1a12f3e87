// ML-DSA inverse Fermat number transform modulo 257: layers merged 2+2+3
//
// void mldsa257_ifnt(int32_t a[256])
//
// Undoes mldsa257_fnt in place, with no scaling factor.
//
// Input:  |a[i]| <= 2^15, which covers all that mldsa257_asymmetric_mul returns.
// Output: |a[i]| <= 128.
// Constant time.

#include "fermat_transform.inc"

poly .req r0

// Two layers over the four coefficients at poly + offset + i * stride. Twiddles beyond the first three layers
// are below 128 in size, so inputs up to 2^15 stay below 2^15 * (2 * 127)^2 < 2^31 - 128.
// Reduces the results that `reduced` names.
.macro two_layers offset, stride, step, reduced:vararg
    rows    ldr, \offset, \stride, 0, 1, 2, 3
    inverse_butterfly x0, x1, w_left
    inverse_butterfly x2, x3, w_right
    inverse_butterfly x0, x2, w
    inverse_butterfly x1, x3, w
    .irp x, \reduced
        reduce  \x, tmp
    .endr
    rows    str, \offset, \stride, 1, 2, 3
    store_first \offset, \step
.endm

begin_function mldsa257_ifnt
    push    {r4-r11, lr}
    load_constant reciprocal, .Lreciprocal
    load_address table, mldsa257_ifnt_twiddles
    movs    count, #32

    // Each pass transforms eight neighbours.
.Llayers_7_and_6:
    next_three_twiddles
    two_layers 4, 8, 0, x0, x1, x2, x3
    two_layers 0, 8, 32, x0, x1, x2, x3
    subs    count, count, #1
    bne     .Llayers_7_and_6
    // |x| <= 128

    sub     poly, poly, #1024
    movs    count, #8

    // Seen as 8 rows of 32 coefficients, each pass transforms one row. x0 is only a sum, and stays small.
.Llayers_5_and_4:
    next_three_twiddles
    .irp offset, 28, 24, 20, 16, 12, 8, 4
        two_layers \offset, 32, 0, x1, x2, x3
    .endr
    two_layers 0, 32, 128, x1, x2, x3
    subs    count, count, #1
    bne     .Llayers_5_and_4
    // |x| <= 512

    sub     poly, poly, #1024
    movs    count, #32

    // Each pass transforms one column.
.Llayers_3_to_1:
    rows    ldr, 0, 128, 0, 1, 2, 3, 4, 5, 6, 7
    inverse_shift_butterfly x0, x1, 4, tmp
    inverse_shift_butterfly x2, x3, 5, tmp
    inverse_shift_butterfly x4, x5, 6, tmp
    inverse_shift_butterfly x6, x7, 7, tmp
    inverse_shift_butterfly x0, x2, 2, tmp
    inverse_shift_butterfly x1, x3, 2, tmp
    inverse_shift_butterfly x4, x6, 3, tmp
    inverse_shift_butterfly x5, x7, 3, tmp
    inverse_shift_butterfly x0, x4, 1, tmp
    inverse_shift_butterfly x1, x5, 1, tmp
    inverse_shift_butterfly x2, x6, 1, tmp
    inverse_shift_butterfly x3, x7, 1, tmp
    // |x| <= 512 * 8 * 128 * 64 * 16 = 2^29, and 1 / 128 = -2 (mod 257).
    .irp x, x0, x1, x2, x3, x4, x5, x6, x7
        add     \x, \x, \x
        reduce  \x, tmp, rsb
    .endr
    rows    str, 0, 128, 1, 2, 3, 4, 5, 6, 7
    store_first 0, 4
    subs    count, count, #1
    bne     .Llayers_3_to_1

    pop     {r4-r11, pc}
end_of mldsa257_ifnt

begin_table mldsa257_ifnt_twiddles
    merged_twiddles inverse_twiddle, 32, 32, 2
    merged_twiddles inverse_twiddle, 8, 8, 2
end_of mldsa257_ifnt_twiddles
