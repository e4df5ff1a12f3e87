// The loops that the products modulo 257 and 769 share. Each register holds a polynomial of degree one,
// modulo X^2 - gamma and X^2 + gamma in turn.
//
// One factor, the challenge, meets many others. So its odd coefficients are multiplied by gamma once
// ("pointmul"), after which each product takes two dual multiplies ("asymmetric").

r_ptr    .req r0
a_ptr    .req r1
b_ptr    .req r2
table    .req r2
twisted  .req r3
gamma    .req r3
count    .req r12
a_first  .req r4
a_second .req r5
even     .req r6
odd      .req r7

// `twist_both` is a macro that multiplies the top halves of a_first and a_second by gamma and -gamma.
.macro pointmul_loop twiddles, twist_both
    load_address table, \twiddles
    mov     count, #32
.Leight_coefficients:
    .rept 2
        ldr     gamma, [table], #4
        ldr     a_second, [a_ptr, #4]
        ldr     a_first, [a_ptr], #8
        \twist_both
        str     a_second, [r_ptr, #4]
        str     a_first, [r_ptr], #8
    .endr
    subs    count, count, #1
    bne     .Leight_coefficients
.endm

// `store_product` is a macro that takes the coefficients in even and odd to r_ptr, and steps it.
.macro asymmetric_loop store_product
    mov     count, #32
.Leight_coefficients:
    .irp offset, 12, 8, 4, 0
        .if \offset == 12
            ldr     a_first, [a_ptr], #16
            ldr     even, [twisted], #16
            ldr     odd, [b_ptr], #16
        .else
            ldr     a_first, [a_ptr, #-4 - \offset]
            ldr     even, [twisted, #-4 - \offset]
            ldr     odd, [b_ptr, #-4 - \offset]
        .endif
        smuad   even, a_first, even     // a0 * b0 + a1 * gamma * b1
        smuadx  odd, a_first, odd       // a0 * b1 + a1 * b0
        \store_product
    .endr
    subs    count, count, #1
    bne     .Leight_coefficients
.endm
