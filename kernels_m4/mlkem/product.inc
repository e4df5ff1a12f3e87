// Products in the NTT domain (FIPS 203, Algorithms 11 and 12), in every combination of three choices.
//
// Residues 2i and 2i + 1 are taken modulo X^2 - zeta and X^2 + zeta, for the same zeta. So
//
//     (a0 + a1 X)(b0 + b1 X) = (a0 * b0 +- a1 * zeta * b1) + (a0 * b1 + a1 * b0) X
//
// is two dual multiplies, given the pairs (b0, b1) and (b0, zeta * b1). The second pair is b's "twist".
//
// `source`, the form of a:
//     .Lwords     256 coefficients
//     .Lbytes     384 bytes, as ByteEncode12 writes them
// `twist`, where b's comes from:
//     .Lcompute   made on the way
//     .Lfill      made on the way, and stored after b, in b[256..511]
//     .Lcached    loaded from there
// `result`, where P is the product and F = -2^-32 is the factor that `reduce` leaves:
//     .Lset       int16 r = P * F
//     .Ladd       int16 r += P * F
//     .L16_32     int32 r = P, unreduced
//     .L32_32     int32 r += P, unreduced
//     .L32_16     int16 r = (sum + P) * F, for an int32 sum that is the fourth argument
//
// For |a| <= 4095 and |b| <= 9q, |P| <= 2 * 4095 * 9q = 245380590, and `reduce` takes eight times that.

#include "plantard.inc"

.equ .Lwords, 0;    .equ .Lbytes, 1
.equ .Lcompute, 0;  .equ .Lfill, 1;  .equ .Lcached, 2
.equ .Lset, 0;      .equ .Ladd, 1;   .equ .L32_16, 2;  .equ .L16_32, 3;  .equ .L32_32, 4

r_ptr     .req r0
a_ptr     .req r1
b_ptr     .req r2
sum_ptr   .req r3
count     .req r3   // if there is no sum
a_pair    .req r4
b_pair    .req r5
low       .req r6
high      .req r7
packed    .req r8   // what is left of the last word of bytes
zeta      .req r9
modulus   .req r10
q_inverse .req r11
offset    .req r12
table     .req lr
limit     .req s15  // if there is a sum

// a_pair <- the low 24 bits of `bits`, as two coefficients.
.macro spread bits
    pkhbt   a_pair, \bits, \bits, lsl #4
    bic     a_pair, a_pair, #0xf000f000
.endm

// a_pair <- pair i of the four that three words hold.
.macro unpack_pair i
    .if \i
        lsr     a_pair, packed, #32 - 8 * \i
    .endif
    .if \i < 3
        ldr     packed, [a_ptr, #4 * \i]
    .endif
    .if \i == 0
        spread  packed
    .else
        .if \i < 3
            orr     a_pair, a_pair, packed, lsl #8 * \i
        .endif
        spread  a_pair
    .endif
.endm

// b_pair <- pair i of b, and high <- its twist.
.macro load_operand i, twist
    .if \twist == .Lcached
        ldr     high, [b_ptr, #512 + 4 * \i]
        ldr     b_pair, [b_ptr, #4 * \i]
    .else
        .if \i % 2 == 0
            ldr     zeta, [table], #4
        .endif
        ldr     b_pair, [b_ptr, #4 * \i]
        mul_twiddle high, b_pair, t, zeta, modulus
        pkhbt   high, b_pair, high
    .endif
    .if \twist == .Lfill
        str     high, [b_ptr, #512 + 4 * \i]
    .endif
.endm

// (low, high) <- the product, plus the two words at `pointer` if there is one. `sign` is a or s.
.macro dual_multiply i, sign, pointer
    .ifb \pointer
        smu\sign\()d low, a_pair, high
        smuadx  high, a_pair, b_pair
    .else
        ldr     low, [\pointer, #8 * \i]
        sml\sign\()d low, a_pair, high, low
        ldr     high, [\pointer, #8 * \i + 4]
        smladx  high, a_pair, b_pair, high
    .endif
.endm

// Residue i of a pass.
.macro residue i, sign, source, twist, result
    .if \source == .Lbytes
        unpack_pair \i
    .else
        ldr     a_pair, [a_ptr, #4 * \i]
    .endif
    load_operand \i, \twist

    .if \result == .L32_32
        dual_multiply \i, \sign, r_ptr
    .elseif \result == .L32_16
        dual_multiply \i, \sign, sum_ptr
    .else
        dual_multiply \i, \sign
    .endif

    .if \result >= .L16_32
        str     low, [r_ptr, #8 * \i]
        str     high, [r_ptr, #8 * \i + 4]
    .else
        reduce  low, q_inverse, modulus, offset
        reduce  high, q_inverse, modulus, offset
        pkhtb   low, high, low, asr #16
        .if \result == .Ladd
            ldr     high, [r_ptr, #4 * \i]
            uadd16  low, low, high
        .endif
        str     low, [r_ptr, #4 * \i]
    .endif
.endm

// The whole product, for the function `name`, which has saved r4-r11 and lr.
.macro multiply name, source, twist, result
    .if \twist != .Lcached || \result < .L16_32
        load_constant modulus, .Lmodulus
    .endif
    .if \result < .L16_32
        load_constant q_inverse, .Lq_inverse
        movw    offset, #.Lrounding * .Lq
    .endif
    .if \twist != .Lcached
        load_address table, \name\()_twiddles
    .endif
    .if \result == .L32_16
        add     low, r_ptr, #512
        vmov    limit, low
    .else
        mov     count, #32
    .endif

.Lfour_residues:
    residue 0, a, \source, \twist, \result
    residue 1, s, \source, \twist, \result
    residue 2, a, \source, \twist, \result
    residue 3, s, \source, \twist, \result
    .if \source == .Lbytes
        add     a_ptr, a_ptr, #12
    .else
        add     a_ptr, a_ptr, #16
    .endif
    add     b_ptr, b_ptr, #16
    .if \result >= .L16_32
        add     r_ptr, r_ptr, #32
    .else
        add     r_ptr, r_ptr, #16
    .endif
    .if \result == .L32_16
        add     sum_ptr, sum_ptr, #32
        vmov    low, limit
        cmp     r_ptr, low
    .else
        subs    count, count, #1
    .endif
    bne     .Lfour_residues
.endm

.macro zeta_table name, twist
    .if \twist != .Lcached
        begin_table \name\()_twiddles
            merged_twiddles twiddle, 64, 64, 1
        end_of \name\()_twiddles
    .endif
.endm

// Defines the function `name`.
.macro product name, source, twist, result
begin_function \name
    push    {r4-r11, lr}
    multiply \name, \source, \twist, \result
    pop     {r4-r11, pc}
end_of \name
    zeta_table \name, \twist
.endm
