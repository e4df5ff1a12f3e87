// ML-KEM inverse NTT: Gentleman-Sande butterflies, Plantard arithmetic, layers merged 3+4
//
// void mlkem_invntt(int16_t a[256])
//
// Replaces a by NTT^-1(a) * -2^32 modulo q = 3329 (FIPS 203, Algorithm 10). The factor cancels the one
// that the base multiplications leave.
//
// Input:  |a[i]| <= q; a is 4-byte aligned.
// Output: |a[i]| <= W = 1665.
// Constant time. Uses FP registers as storage, so the FPU must be on.

#include "rows.inc"

one .req w_next     // the twiddle 1, by which a product reduces

// (a, b) <- (a + b, w * (b - a)).
// Bound:    the sum doubles, and the product is at most W.
.macro inverse_butterfly a, b
    usub16  tmp, \b, \a
    uadd16  \a, \a, \b
    mul_pair \b, tmp, w, modulus, \b
.endm

.macro load_twiddle index
    ldr     w, [table, #4 * \index]
.endm

// Three layers over x0..x7, with the seven twiddles from number `first` of the table on.
// Bound:    inputs up to B leave 8B in x0, 4W in x1, 2W in x2 and x3, and W in the rest.
.macro three_layers first
    load_twiddle (\first+3)
    inverse_butterfly x0, x1
    load_twiddle (\first+4)
    inverse_butterfly x2, x3
    load_twiddle (\first+5)
    inverse_butterfly x4, x5
    load_twiddle (\first+6)
    inverse_butterfly x6, x7
    load_twiddle (\first+1)
    inverse_butterfly x0, x2
    inverse_butterfly x1, x3
    load_twiddle (\first+2)
    inverse_butterfly x4, x6
    inverse_butterfly x5, x7
    load_twiddle \first
    inverse_butterfly x0, x4
    inverse_butterfly x1, x5
    inverse_butterfly x2, x6
    inverse_butterfly x3, x7
.endm

// Layers 4 to 6 on the upper (0) or lower (1) half of two columns.
// Bound:    inputs up to 2W leave at most 4W.
.macro half_column half
    ldr     x0, [poly, #256 * \half]
    other_rows ldr, (256*\half), 32
    three_layers (7*\half)
    load_twiddle 14
    mul_pair x0, x0, w, modulus, tmp
.endm

// Algorithm 10 reads the twiddles of each layer backwards.
.macro mirrored_twiddle index
    .set .Llayer_start, 1
    .rept 6
        .if 2 * .Llayer_start <= \index
            .set .Llayer_start, 2 * .Llayer_start
        .endif
    .endr
    twiddle (3*.Llayer_start-1-\index)
.endm

begin_function mlkem_invntt
    push    {r4-r11, lr}
    load_constant modulus, .Lmodulus
    load_address table, mlkem_invntt_twiddles
    ldr     one, [table, #4 * (16 * 7 + 14)]
    set_limit 512

    // Each pass transforms one row of 16 coefficients.
.Llayers_1_to_3:
    ldr     x0, [poly]
    other_rows ldr, 0, 4
    three_layers 0
    mul_pair x0, x0, one, modulus, tmp
    mul_pair x1, x1, one, modulus, tmp
    other_rows str, 0, 4
    str     x0, [poly], #32
    // |x| <= 2W
    add     table, table, #4 * 7
    loop_until_limit .Llayers_1_to_3

    sub     poly, poly, #512
    set_limit 32

    // Each pass transforms two columns. Their upper halves wait in FP registers.
.Llayers_4_to_7:
    half_column 0
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7
        vmov    s\i, x\i
    .endr
    half_column 1
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7
        vmov    w_next, s\i
        load_twiddle 15
        inverse_butterfly w_next, x\i
        load_twiddle 16
        mul_pair w_next, w_next, w, modulus, tmp
        str     w_next, [poly, #32 * \i]
        str     x\i, [poly, #32 * (8 + \i)]
    .endr
    add     poly, poly, #4
    loop_until_limit .Llayers_4_to_7

    pop     {r4-r11, pc}
end_of mlkem_invntt

begin_table mlkem_invntt_twiddles
    merged_twiddles mirrored_twiddle, 16, 16, 3
    merged_twiddles mirrored_twiddle, 2, 2, 3
    twiddle 0
    twiddle 1, .Lfinal_factor
    twiddle 0, .Lfinal_factor
end_of mlkem_invntt_twiddles
