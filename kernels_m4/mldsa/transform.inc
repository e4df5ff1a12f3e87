// What the transforms modulo q share: their registers, and their loops.

#include "montgomery.inc"
#include "rows.inc"

poly        .req r0
q           .req r1
q_inverse   .req r2
w           .req r3
x0          .req r4
x1          .req r5
x2          .req r6
x3          .req r7
x4          .req r8
x5          .req r9
x6          .req r10
x7          .req r11
low         .req r12
tmp         .req lr
saved_table .req s14    // the registers below it hold twiddles
limit       .req s15

// Layers 7 and 8 need only x0..x3, which frees these.
w_left      .req r8
w_right     .req r9
table       .req r10
count       .req r11

// Sets the address at which `repeat` stops.
.macro set_limit distance
    add     tmp, poly, #\distance
    vmov    limit, tmp
.endm

.macro repeat label
    vmov    tmp, limit
    cmp     poly, tmp
    bne     \label
.endm

// Loads the next twiddles into the FP registers `list`.
.macro next_twiddles list
    vmov    tmp, saved_table
    vldm    tmp!, {\list}
    vmov    saved_table, tmp
.endm

// Applies the macro `layers` to the eight coefficients at poly + offset + i * stride.
.macro on_eight layers, offset, stride, step=0
    rows    ldr, \offset, \stride, 0, 1, 2, 3, 4, 5, 6, 7
    \layers
    rows    str, \offset, \stride, 1, 2, 3, 4, 5, 6, 7
    store_first \offset, \step
.endm

// Applies it to the four coefficients at poly + offset, with the twiddles at table + twiddles.
.macro on_four layers, offset, twiddles, step=0
    ldr     w, [table, #\twiddles]
    ldr     w_left, [table, #\twiddles + 4]
    ldr     w_right, [table, #\twiddles + 8]
    rows    ldr, \offset, 4, 0, 1, 2, 3
    \layers
    rows    str, \offset, 4, 1, 2, 3
    store_first \offset, \step
.endm
