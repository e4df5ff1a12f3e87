// The registers of the transforms, which hold sixteen coefficients at a time.

#include "plantard.inc"

poly    .req r0
table   .req r1
spare   .req r1     // while the twiddles are in FP registers
modulus .req r2
tmp     .req r3
x0      .req r4     // Each of these holds two neighbouring coefficients, which share every twiddle.
x1      .req r5
x2      .req r6
x3      .req r7
x4      .req r8
x5      .req r9
x6      .req r10
x7      .req r11
w       .req r12
w_next  .req lr
limit   .req s15

.equ .Lfinal_factor, (.Lunscale * (.Lq - (.Lq - 1) / 128)) % .Lq    // -2^32 / 128, for an inverse NTT

// Applies `access` (ldr or str) to x1..x7. The caller handles x0, which may also step the pointer.
.macro other_rows access, offset, stride
    .irp i, 1, 2, 3, 4, 5, 6, 7
        \access x\i, [poly, #\offset + \stride * \i]
    .endr
.endm

// Starts a loop that ends when `poly` has moved on by `distance` bytes.
.macro set_limit distance
    add     tmp, poly, #\distance
    vmov    limit, tmp
.endm

.macro loop_until_limit label
    vmov    tmp, limit
    cmp     poly, tmp
    bne     \label
.endm
