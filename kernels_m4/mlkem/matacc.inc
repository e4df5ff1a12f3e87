// Samples an entry of the matrix A and multiplies by it, so that the entry never leaves the frame.
//
// The stream is the first three blocks of the entry's SHAKE128 output. The function returns how many of its
// 336 candidates are below q. For about one stream in 120 that is under 256, and nothing is written: the
// caller then continues with mlkem_sample_uniform and a plain product.
//
// Sampling ends before multiplying starts. Multiplying each residue as it is accepted would take a branch
// for each candidate, which the M7 cannot predict.

#include "product.inc"
#include "sample.inc"

.equ .Lentry_size, 2 * 336

// Defines the function `name`. `twist` and `result` are as in product.inc.
.macro matacc name, twist, result
begin_function \name
    push    {r4-r11, lr}
    sub     sp, sp, #.Lentry_size + 4
    add     r10, sp, #4
    sample  r10, a_ptr, 504
    str     accepted, [sp]
    cmp     accepted, #256
    blo     .Lreturn
    add     a_ptr, sp, #4
    multiply \name, .Lwords, \twist, \result
.Lreturn:
    ldr     r0, [sp]
    add     sp, sp, #.Lentry_size + 4
    pop     {r4-r11, pc}
end_of \name
    zeta_table \name, \twist
.endm
