// 256-point complex FFT in Q15: radix 4, decimation in time
//
// void dsp_fft_q15(int16_t out[512], const int16_t in[512])
//
// out[k] = (1/256) * sum of in[n] * e^(-2 pi i k n / 256). Each number is a real part and then an imaginary
// part, and both arrays are in natural order. They are 4-byte aligned and do not overlap.
//
// Input:  each part within +-23170, so that no number is longer than 1. Larger ones may saturate.
// Output: each part within 16 of the exact value. Each of the four passes divides by 4, rounding down.
// Constant time.

#include "../common.inc"

out   .req r0
in    .req r1
table .req r1   // Once the input has been read.
data  .req r2
count .req r3
x0    .req r4
x1    .req r5
x2    .req r6
x3    .req r7
tmp   .req r8
w1    .req r9
w2    .req r10
w3    .req r11
zero  .req r12

// x <- x * w / 2. Clobbers tmp.
.macro rotate_and_halve x, w
    smusd   tmp, \x, \w
    smuadx  \x, \x, \w
    pkhtb   \x, \x, tmp, asr #16
.endm

// Stores the four-point DFT of x0, x1, x2, x3. It is halved once here, and once more if `add` and `sub` halve.
.macro store_dft4 add, sub, offset, stride
    \add    tmp, x0, x2
    \sub    x0, x0, x2
    \add    x2, x1, x3
    \sub    x1, x1, x3
    shadd16 x3, tmp, x2
    shsub16 tmp, tmp, x2
    shsax   x2, x0, x1                 // (x0 - x2) - i(x1 - x3)
    shasx   x0, x0, x1                 // (x0 - x2) + i(x1 - x3)
    str     x3, [data, #\offset]
    str     x2, [data, #\offset + \stride]
    str     tmp, [data, #\offset + 2 * \stride]
    str     x0, [data, #\offset + 3 * \stride]
.endm

.macro load_four base, offset, stride
    ldr     x0, [\base, #\offset]
    ldr     x1, [\base, #\offset + \stride]
    ldr     x2, [\base, #\offset + 2 * \stride]
    ldr     x3, [\base, #\offset + 3 * \stride]
.endm

// In place, with the twiddles w1 to w3.
.macro butterfly offset, stride
    load_four data, \offset, \stride
    shadd16 x0, x0, zero
    rotate_and_halve x1, w1
    rotate_and_halve x2, w2
    rotate_and_halve x3, w3
    store_dft4 qadd16, qsub16, \offset, \stride
.endm

begin_function dsp_fft_q15
    push    {r4-r11, lr}
    mov     zero, #0
    movs    count, #0

    // Inputs 4 * count + digit go to the place with those three base-4 digits reversed.
.Lspan_1:
    add     tmp, count, count, lsl #4
    ubfx    tmp, tmp, #2, #4
    add     data, out, tmp, lsl #4
    .irp digit, 0, 1, 2, 3
        load_four in, 4 * \digit, 256
        store_dft4 shadd16, shsub16, 256 * \digit, 4
    .endr
    adds    in, #16
    adds    count, #1
    cmp     count, #16
    bne     .Lspan_1

    load_address table, dsp_fft_q15_twiddles
    mov     data, out
.Lspan_4:
    .irp j, 0, 1, 2, 3
        ldr     w1, [table, #12 * \j]
        ldr     w2, [table, #12 * \j + 4]
        ldr     w3, [table, #12 * \j + 8]
        butterfly 4 * \j, 16
    .endr
    adds    data, #64
    subs    count, #1
    bne     .Lspan_4

    adds    table, #48
    mov     data, out
    movs    count, #16
.Lspan_16:
    ldm     table!, {w1, w2, w3}
    .irp block, 0, 1, 2, 3
        butterfly 256 * \block, 64
    .endr
    adds    data, #4
    subs    count, #1
    bne     .Lspan_16

    mov     data, out
    movs    count, #32
.Lspan_64:
    .irp j, 0, 1
        ldm     table!, {w1, w2, w3}
        butterfly 4 * \j, 256
    .endr
    adds    data, #8
    subs    count, #1
    bne     .Lspan_64

    pop     {r4-r11, pc}
end_of dsp_fft_q15

// The tables are worked out in Q30.
.set .Lone, 1 << 30

.macro multiply_complex re, im, by_re, by_im
    .set .Lproduct, (\re * \by_re - \im * \by_im) / .Lone
    .set \im, (\re * \by_im + \im * \by_re) / .Lone
    .set \re, .Lproduct
.endm

.macro q15 value
    .set .Lrounded, (\value + .Lone + (1 << 14)) >> 15
    .hword .Lrounded - (.Lrounded >> 16) - 32768    // 1 becomes 32767
.endm

// e^(-2 pi i exponent / 256), by squaring and multiplying.
.macro twiddle exponent
    .set .Lre, .Lone
    .set .Lim, 0
    .set .Lroot_re, 1073418433
    .set .Lroot_im, -26350943
    .irp bit, 1, 2, 4, 8, 16, 32, 64, 128
        .if (\exponent) & \bit
            multiply_complex .Lre, .Lim, .Lroot_re, .Lroot_im
        .endif
        multiply_complex .Lroot_re, .Lroot_im, .Lroot_re, .Lroot_im
    .endr
    q15 .Lre
    q15 .Lim
.endm

begin_table dsp_fft_q15_twiddles
    .irp span, 4, 16, 64
        .set .Lexponent, 0
        .rept \span
            twiddle .Lexponent
            twiddle (2*.Lexponent)
            twiddle (3*.Lexponent)
            .set .Lexponent, .Lexponent + 64 / \span
        .endr
    .endr
end_of dsp_fft_q15_twiddles
