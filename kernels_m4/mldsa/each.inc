// A function that changes each coefficient of a polynomial by itself, in place.

#include "montgomery.inc"

poly  .req r0
q     .req r1
tmp   .req r2
count .req r3

// `change` is a macro that takes a register, and may use q and tmp.
.macro each_coefficient name, change
begin_function \name
    push    {r4-r7, lr}
    load_constant q, .Lq
    movs    count, #32

.Leight_coefficients:
    .rept 2
        ldm     poly, {r4-r7}
        .irp x, r4, r5, r6, r7
            \change \x
        .endr
        stm     poly!, {r4-r7}
    .endr
    subs    count, count, #1
    bne     .Leight_coefficients

    pop     {r4-r7, pc}
end_of \name
.endm
