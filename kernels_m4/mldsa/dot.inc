// The dot product of two vectors of polynomials in the NTT domain.
//
// Sums stay in 64 bits and are reduced once, so `length` products take length + 2 multiplies and one store,
// where mldsa_pointwise_acc takes three and one for each.
// Bound: 7 * q * 15q / 2^32 + q/2 < 0.71q.

#include "montgomery.inc"

r_ptr     .req r0
a_ptr     .req r1
b_ptr     .req r2
count     .req r3
low       .req r4
high      .req r5
a_value   .req r6
b_value   .req r7
q         .req r12
q_inverse .req lr

// Moves both pointers to `position` bytes past the first of the loop's four coefficients.
.macro move_to position
    add     a_ptr, a_ptr, #(\position) - .Lposition
    add     b_ptr, b_ptr, #(\position) - .Lposition
    .set .Lposition, \position
.endm

// The coefficient at byte `offset`, taking the polynomials in `direction` (1 or -1) from number `first`.
// A load reaches from -255 to 4095 bytes, which is five polynomials. Beyond that the pointers move, there on
// one coefficient and back on the next: a second pair would leave the scheduler too few registers.
.macro dot_coefficient length, offset, first, direction
    .set .Lterm, \first
    .rept \length
        .set .Lbyte, 1024 * .Lterm + \offset
        .if .Lbyte - .Lposition > 4095
            move_to (16+3072)
        .elseif .Lbyte - .Lposition < -255
            move_to 16
        .endif
        ldr     a_value, [a_ptr, #.Lbyte - .Lposition]
        ldr     b_value, [b_ptr, #.Lbyte - .Lposition]
        .if .Lterm == \first
            smull   low, high, a_value, b_value
        .else
            smlal   low, high, a_value, b_value
        .endif
        .set .Lterm, .Lterm + \direction
    .endr
    reduce  low, high, a_value
    str     high, [r_ptr], #4
.endm

.macro dot_product name, length
begin_function \name
    push    {r4-r7, lr}
    load_modulus
    movs    count, #64

.Lfour_coefficients:
    .set .Lposition, 0
    move_to 16
    .irp offset, 0, 8
        dot_coefficient \length, \offset, 0, 1
        dot_coefficient \length, (\offset+4), (\length-1), -1
    .endr
    subs    count, count, #1
    bne     .Lfour_coefficients

    pop     {r4-r7, pc}
end_of \name
.endm
