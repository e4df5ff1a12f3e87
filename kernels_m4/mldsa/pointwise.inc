// The product of two polynomials in the NTT domain, which replaces r or is added to it.

#include "montgomery.inc"

r_ptr     .req r0
a_ptr     .req r1
b_ptr     .req r2
count     .req r3
a_first   .req r4
a_second  .req r5
b_first   .req r6
b_second  .req r7
low       .req r8
q         .req r12
q_inverse .req lr

// Bound: (15q)^2 / 2^32 + q/2 < 0.94q.
.macro two_products accumulate
    ldr     a_second, [a_ptr, #4]
    ldr     b_second, [b_ptr, #4]
    ldr     a_first, [a_ptr], #8
    ldr     b_first, [b_ptr], #8
    mul_montgomery a_first, b_first, low, b_first
    mul_montgomery a_second, b_second, low, b_second
    .if \accumulate
        ldr     b_first, [r_ptr]
        ldr     b_second, [r_ptr, #4]
        add     a_first, a_first, b_first
        add     a_second, a_second, b_second
    .endif
    str     a_second, [r_ptr, #4]
    str     a_first, [r_ptr], #8
.endm

.macro pointwise_product name, accumulate=0
begin_function \name
    push    {r4-r8, lr}
    load_modulus
    movs    count, #64

.Lfour_coefficients:
    two_products \accumulate
    two_products \accumulate
    subs    count, count, #1
    bne     .Lfour_coefficients

    pop     {r4-r8, pc}
end_of \name
.endm
