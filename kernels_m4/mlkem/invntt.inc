// The inverse NTT as a cyclic transform followed by a twist, with layers merged 3+4.
//
// Word i of the input is the polynomial's value at root^(2 * BitRev7(i) + 1), in X^2. A cyclic
// decimation-in-time transform leaves 128 * root^j times word j of the result, and the twist divides that
// out. Half of the twiddles in the first three layers are then 1, and cost no product, and the butterflies
// are those of the forward NTT, whose sums grow slowly. That makes 480 products of pairs.
//
// Below, W = (q + 1) / 2 bounds a product, and B bounds the input.

#include "rows.inc"

// (sum, difference) <- (a + b, a - b): a butterfly with the twiddle 1. `sum` may be a or b.
.macro add_sub sum, difference, a, b
    usub16  \difference, \a, \b
    uadd16  \sum, \a, \b
.endm

// Loads words i and i + 1 of a row, and applies layer 1.
.macro load_and_add_sub i, a, b
    ldr     \a, [poly, #4 * \i]
    ldr     tmp, [poly, #4 * (\i + 1)]
    add_sub \a, \b, \a, tmp
.endm

.macro table_butterfly index, a, b
    ldr     w, [table, #4 * \index]
    butterfly \a, \b, w, modulus, tmp
.endm

// Layers 4 to 6 on the eight rows from byte `offset` on.
.macro half_column offset
    ldr     x0, [poly, #\offset]
    other_rows ldr, \offset, 32
    table_butterfly 0, x0, x1
    butterfly x2, x3, w, modulus, tmp
    butterfly x4, x5, w, modulus, tmp
    butterfly x6, x7, w, modulus, tmp
    table_butterfly 1, x0, x2
    butterfly x4, x6, w, modulus, tmp
    table_butterfly 2, x1, x3
    butterfly x5, x7, w, modulus, tmp
    table_butterfly 3, x0, x4
    table_butterfly 4, x1, x5
    table_butterfly 5, x2, x6
    table_butterfly 6, x3, x7
.endm

.macro twist_and_store x, row
    ldr     w, [table, #4 * (15 + \row)]
    mul_pair \x, \x, w, modulus, tmp
    str     \x, [poly, #32 * \row]
.endm

// Emits factor * root^(-step * j) for the first `rows` words j of column .Lcolumn.
.macro column_powers rows, step, factor=1
    .set .Lword, .Lcolumn
    .rept \rows
        root_power (-\step*.Lword), \factor
        .set .Lword, .Lword + 8
    .endr
.endm

// Defines the function `name`, which also multiplies by -2^32.
// Needs:    4B + 5W < 2^15.
// Bound:    W.
.macro inverse_ntt name
begin_function \name
    push    {r4-r11, lr}
    load_constant modulus, .Lmodulus
    load_address table, \name\()_twiddles
    vldm    table!, {s0-s3}
    set_limit 512

    // Each pass transforms one row of 16 coefficients.
.Llayers_1_to_3:
    load_and_add_sub 0, x0, x1
    load_and_add_sub 2, w_next, x3
    add_sub x0, x2, x0, w_next
    load_and_add_sub 4, x4, x5
    load_and_add_sub 6, w_next, x7
    add_sub x4, x6, x4, w_next
    vmov    w, s2
    butterfly x1, x3, w, modulus, tmp
    butterfly x5, x7, w, modulus, tmp
    butterfly x2, x6, w, modulus, tmp
    vmov    w, s0                       // 1, but the product keeps the sums from reaching 8B
    butterfly x0, x4, w, modulus, tmp
    vmov    w, s1
    butterfly x1, x5, w, modulus, tmp
    vmov    w, s3
    butterfly x3, x7, w, modulus, tmp
    other_rows str, 0, 4
    str     x0, [poly], #32
    // |x| <= 4B + W
    loop_until_limit .Llayers_1_to_3

    sub     poly, poly, #512
    set_limit 32

    // Each pass transforms two columns. Their upper halves wait in FP registers.
.Llayers_4_to_7:
    half_column 0
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7
        vmov    s\i, x\i
    .endr
    half_column 256
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7
        vmov    w_next, s\i
        table_butterfly (7+\i), w_next, x\i
        // |x| <= 4B + 5W
        twist_and_store w_next, \i
        twist_and_store x\i, (8+\i)
    .endr
    add     table, table, #4 * 31
    add     poly, poly, #4
    loop_until_limit .Llayers_4_to_7

    pop     {r4-r11, pc}
end_of \name

begin_table \name\()_twiddles
    .irp i, 0, 1, 2, 3
        root_power (-32*\i)
    .endr
    .irp column, 0, 1, 2, 3, 4, 5, 6, 7
        .set .Lcolumn, \column
        column_powers 1, 16
        column_powers 2, 8
        column_powers 4, 4
        column_powers 8, 2
        column_powers 16, 1, .Lfinal_factor
    .endr
end_of \name\()_twiddles
.endm
