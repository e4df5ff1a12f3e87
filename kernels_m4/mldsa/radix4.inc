// Transforms modulo q in four passes of two layers, with one reduction for each sum of two products.
//
// The M7 starts one multiply or one store a cycle, and that limits every transform here. Two layers on four
// coefficients usually take 12 multiplies. Writing two of the results as sums of products, with twiddles
// multiplied together beforehand, takes 11. Few values are live, so the scheduler can overlap many products.

#include "montgomery.inc"
#include "rows.inc"

poly      .req r0
q         .req r1
q_inverse .req r2
w         .req r3
x0        .req r4
x1        .req r5
x2        .req r6
x3        .req r7
low       .req r8
tmp       .req r9
table     .req r10
count     .req r11

// Emits factor * root^(BitRev8(first) + BitRev8(second)). The factor is positive.
.macro twiddle_product root, first, second, factor
    set_twiddle .Lfirst, \first, 8, \root, \factor, .Lq
    set_twiddle .Lw, \second, 8, \root, (.Lfirst+.Lq), .Lq
    .word .Lw
.endm

// For each of `count` blocks from number `first` on, with twiddle w and its halves' left and right:
// w, left, left * w, right, -right * w, each times `factor`.
.macro radix4_twiddles root, first, count, factor=((1<<32)%.Lq)
    .set .Lblock, \first
    .rept \count
        twiddle_product \root, .Lblock, 0, \factor
        twiddle_product \root, (2*.Lblock), 0, \factor
        twiddle_product \root, (2*.Lblock), .Lblock, \factor
        twiddle_product \root, (2*.Lblock+1), 0, \factor
        twiddle_product \root, (2*.Lblock+1), .Lblock, (.Lq-\factor)
        .set .Lblock, .Lblock + 1
    .endr
.endm

// out <- a * twiddle i + b * twiddle j, counted from byte `twiddles` of the table. `out` may be a.
// Bound:    (|a| + |b|) * q / 2^33 + q/2.
// Clobbers: w, low.
.macro two_products out, a, b, twiddles, i, j
    ldr     w, [table, #\twiddles + 4 * \i]
    smull   low, \out, \a, w
    ldr     w, [table, #\twiddles + 4 * \j]
    smlal   low, \out, \b, w
    reduce  low, \out, w
.endm

// Applies `layers`, a macro that takes the offset of a block's twiddles, to all 64 groups of four
// coefficients that are `stride` bytes apart. The loop takes four groups at a time: group i is
// i * group_step bytes on, and its twiddles are i * twiddle_step bytes on. Leaves poly as it was.
.macro pass layers, stride, group_step, twiddle_step, poly_step, table_step
    mov     count, #16
.Lstride_\stride:
    .irp group, 3, 2, 1, 0
        rows    ldr, (\group*\group_step), \stride, 0, 1, 2, 3
        \layers (\group*\twiddle_step)
        rows    str, (\group*\group_step), \stride, 0, 1, 2, 3
    .endr
    add     poly, poly, #\poly_step
    .if \table_step
        add     table, table, #\table_step
    .endif
    subs    count, count, #1
    bne     .Lstride_\stride
    sub     poly, poly, #16 * \poly_step
.endm

// Each of these leaves table at the twiddles that follow its own.

.macro layers_1_and_2 layers
    pass    \layers, 256, 4, 0, 16, 0
    add     table, table, #20
.endm

.macro layers_3_and_4 layers
    pass    \layers, 64, 256, 20, 4, 0
    add     table, table, #80
.endm

.macro layers_5_and_6 layers
    pass    \layers, 16, 4, 0, 64, 20
.endm

.macro layers_7_and_8 layers
    pass    \layers, 4, 16, 20, 64, 80
.endm
