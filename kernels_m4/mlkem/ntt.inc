// The forward NTT of FIPS 203, Algorithm 9, with layers merged 4+3.

#include "rows.inc"

// One layer over x0..x7, with the twiddle in w.
.macro layer_of_eight
    butterfly x0, x4, w, modulus, tmp
    butterfly x1, x5, w, modulus, tmp
    butterfly x2, x6, w, modulus, tmp
    butterfly x3, x7, w, modulus, tmp
.endm

// One layer over two groups of four, with their twiddles in w and w_next.
.macro layer_of_fours
    butterfly x0, x2, w, modulus, tmp
    butterfly x1, x3, w, modulus, tmp
    butterfly x4, x6, w_next, modulus, tmp
    butterfly x5, x7, w_next, modulus, tmp
.endm

// One layer over two pairs, with their twiddles in w and w_next.
.macro layer_of_pairs a, b, c, d
    butterfly \a, \b, w, modulus, tmp
    butterfly \c, \d, w_next, modulus, tmp
.endm

// Three layers over x0..x7, with the seven twiddles in FP registers.
.macro three_layers w1, w2, w3, w4, w5, w6, w7
    vmov    w, \w1
    layer_of_eight
    vmov    w, \w2
    vmov    w_next, \w3
    layer_of_fours
    vmov    w, \w4
    vmov    w_next, \w5
    layer_of_pairs x0, x1, x2, x3
    vmov    w, \w6
    vmov    w_next, \w7
    layer_of_pairs x4, x5, x6, x7
.endm

// Layer 1 on rows i and i + 1 (in a, b) and their partners eight rows on (in high_a, high_b).
// Sixteen rows do not fit in the core registers, so the partners wait in FP registers.
.macro layer_one i, a, b, high_a, high_b, park_a, park_b
    ldr     \a, [poly, #32 * \i]
    ldr     \b, [poly, #32 * (\i + 1)]
    ldr     \high_a, [poly, #32 * (\i + 8)]
    ldr     \high_b, [poly, #32 * (\i + 9)]
    butterfly \a, \high_a, w, modulus, tmp
    butterfly \b, \high_b, w, modulus, tmp
    vmov    \park_a, \high_a
    vmov    \park_b, \high_b
.endm

// Defines the function `name`. Each layer adds at most (q + 1) / 2 to the size of a coefficient.
.macro forward_ntt name
begin_function \name
    push    {r4-r11, lr}
    vpush   {s16-s23}
    load_constant modulus, .Lmodulus
    load_address table, \name\()_column_twiddles
    vldm    table, {s0-s14}
    set_limit 32

    // Seen as 16 rows of 16 coefficients, each pass transforms two columns.
.Llayers_1_to_4:
    vmov    w, s0
    layer_one 0, x0, x1, w_next, spare, s16, s17
    layer_one 2, x2, x3, w_next, spare, s18, s19
    layer_one 4, x4, x5, w_next, spare, s20, s21
    layer_one 6, x6, x7, w_next, spare, s22, s23

    three_layers s1, s3, s4, s7, s8, s9, s10
    str     x0, [poly]
    other_rows str, 0, 32

    vmov    x0, s16
    vmov    x1, s17
    vmov    x2, s18
    vmov    x3, s19
    vmov    x4, s20
    vmov    x5, s21
    vmov    x6, s22
    vmov    x7, s23
    three_layers s2, s5, s6, s11, s12, s13, s14
    str     x0, [poly, #256]
    other_rows str, 256, 32

    add     poly, poly, #4
    loop_until_limit .Llayers_1_to_4

    sub     poly, poly, #32
    set_limit 512
    load_address table, \name\()_row_twiddles

    // Each pass transforms one row.
.Llayers_5_to_7:
    ldr     w, [table], #28
    ldr     x0, [poly]
    other_rows ldr, 0, 4
    layer_of_eight
    ldr     w, [table, #-24]
    ldr     w_next, [table, #-20]
    layer_of_fours
    ldr     w, [table, #-16]
    ldr     w_next, [table, #-12]
    layer_of_pairs x0, x1, x2, x3
    ldr     w, [table, #-8]
    ldr     w_next, [table, #-4]
    layer_of_pairs x4, x5, x6, x7
    other_rows str, 0, 4
    str     x0, [poly], #32

    loop_until_limit .Llayers_5_to_7

    vpop    {s16-s23}
    pop     {r4-r11, pc}
end_of \name

begin_table \name\()_column_twiddles
    merged_twiddles twiddle, 1, 1, 4
end_of \name\()_column_twiddles

begin_table \name\()_row_twiddles
    merged_twiddles twiddle, 16, 16, 3
end_of \name\()_row_twiddles
.endm
