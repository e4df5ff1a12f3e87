// Loops that treat every coefficient alike, two to a register and eight to a pass.

#include "plantard.inc"

// Defines name(r, a, b), which applies the SIMD instruction `operation`.
.macro combine name, operation
begin_function \name
    push    {r4-r10, lr}
    mov     r3, #32
.Leight_coefficients:
    ldm     r1!, {r4-r7}
    ldm     r2!, {r8-r10, r12}
    \operation r4, r4, r8
    \operation r5, r5, r9
    \operation r6, r6, r10
    \operation r7, r7, r12
    stm     r0!, {r4-r7}
    subs    r3, r3, #1
    bne     .Leight_coefficients
    pop     {r4-r10, pc}
end_of \name
.endm

poly  .req r0
count .req r1
tmp   .req r2
spare .req r9

// Defines name(a), which runs the macro `set_up` and then applies the macro `step` to each pair, in place.
// They may use tmp and spare, and keep constants in r3, r8, r12 and lr.
.macro in_place name, set_up, step
begin_function \name
    push    {r4-r9, lr}
    \set_up
    mov     count, #32
.Leight_coefficients:
    ldm     poly, {r4-r7}
    .irp pair, r4, r5, r6, r7
        \step   \pair
    .endr
    stm     poly!, {r4-r7}
    subs    count, count, #1
    bne     .Leight_coefficients
    pop     {r4-r9, pc}
end_of \name
.endm
