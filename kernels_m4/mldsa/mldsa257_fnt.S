// ML-DSA Fermat number transform modulo 257, for products with the challenge: layers merged 3+2+2
//
// void mldsa257_fnt(int16_t r[256], int32_t a[256])
//
// (r[2i], r[2i + 1]) = a modulo X^2 - 3^(2 * BitRev7(i) + 1) and 257. It overwrites a.
// Products of size up to 128 survive, which is enough for c * s in ML-DSA-44 and ML-DSA-87.
//
// Input:  |a[i]| <= 100; r is 4-byte aligned.
// Output: |r[i]| <= 128.
// Constant time.

#include "fermat_transform.inc"

out  .req r0
poly .req r1

// Layers 4 and 5 over the four coefficients at poly + offset + 32i.
.macro two_layers offset, step=0
    rows    ldr, \offset, 32, 0, 1, 2, 3
    butterfly x0, x2, w
    butterfly x1, x3, w
    // |x| <= 100 * 17 * 65 * 129 * 129 < 2^31 - 128
    .irp x, x0, x1, x2, x3
        reduce  \x, tmp
    .endr
    butterfly x0, x1, w_left
    butterfly x2, x3, w_right
    rows    str, \offset, 32, 1, 2, 3
    store_first \offset, \step
.endm

.macro store_pair even, odd
    reduce  \even, tmp
    reduce  \odd, tmp
    pkhbt   \even, \even, \odd, lsl #16
    str     \even, [out], #4
.endm

begin_function mldsa257_fnt
    push    {r4-r11, lr}
    load_constant reciprocal, .Lreciprocal
    load_address table, mldsa257_fnt_twiddles
    movs    count, #32

    // Seen as 8 rows of 32 coefficients, each pass transforms one column.
.Llayers_1_to_3:
    rows    ldr, 0, 128, 0, 1, 2, 3, 4, 5, 6, 7
    shift_butterfly x0, x4, 1
    shift_butterfly x1, x5, 1
    shift_butterfly x2, x6, 1
    shift_butterfly x3, x7, 1
    shift_butterfly x0, x2, 2
    shift_butterfly x1, x3, 2
    shift_butterfly x4, x6, 3
    shift_butterfly x5, x7, 3
    shift_butterfly x0, x1, 4
    shift_butterfly x2, x3, 5
    shift_butterfly x4, x5, 6
    shift_butterfly x6, x7, 7
    rows    str, 0, 128, 1, 2, 3, 4, 5, 6, 7
    store_first 0, 4
    subs    count, count, #1
    bne     .Llayers_1_to_3
    // |x| <= 100 * 17 * 65 * 129

    sub     poly, poly, #128
    movs    count, #8

    // Each pass transforms one row.
.Llayers_4_and_5:
    next_three_twiddles
    .irp offset, 28, 24, 20, 16, 12, 8, 4
        two_layers \offset
    .endr
    two_layers 0, step=128
    subs    count, count, #1
    bne     .Llayers_4_and_5
    // |x| <= 128 * 129

    sub     poly, poly, #1024
    movs    count, #32

    // Each pass transforms eight neighbours.
.Llayers_6_and_7:
    rows    ldr, 0, 4, 1, 2, 3, 4, 5, 6, 7
    ldr     x0, [poly], #32
    ldr     tmp, [table], #12
    butterfly x0, x4, tmp
    butterfly x1, x5, tmp
    butterfly x2, x6, tmp
    butterfly x3, x7, tmp
    ldr     tmp, [table, #-8]
    butterfly x0, x2, tmp
    butterfly x1, x3, tmp
    ldr     tmp, [table, #-4]
    butterfly x4, x6, tmp
    butterfly x5, x7, tmp
    // |x| <= 128 * 129^3
    store_pair x0, x1
    store_pair x2, x3
    store_pair x4, x5
    store_pair x6, x7
    subs    count, count, #1
    bne     .Llayers_6_and_7

    pop     {r4-r11, pc}
end_of mldsa257_fnt

begin_table mldsa257_fnt_twiddles
    merged_twiddles twiddle, 8, 8, 2
    merged_twiddles twiddle, 32, 32, 2
end_of mldsa257_fnt_twiddles
