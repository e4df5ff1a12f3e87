// What the two transforms modulo 257 share.

#include "fermat.inc"
#include "rows.inc"

count      .req r2
reciprocal .req r3
x0         .req r4
x1         .req r5
x2         .req r6
x3         .req r7
x4         .req r8
x5         .req r9
x6         .req r10
x7         .req r11
table      .req r12
tmp        .req lr

// Layers 4 and 5 need only x0..x3, which frees these.
w          .req r8
w_left     .req r9
w_right    .req r10

.macro next_three_twiddles
    ldr     w_left, [table, #4]
    ldr     w_right, [table, #8]
    ldr     w, [table], #12
.endm
