// Arithmetic modulo the Fermat prime 257, one coefficient a register.
//
// Twiddles are at most 128 in size, so several layers fit in 32 bits between reductions. 2 has order 16,
// which makes the twiddles of the first three layers powers of two.
// The macros expect .Lreciprocal in the register named reciprocal.

#include "../common.inc"

.equ .Lq,            257
.equ .Lroot,         3          // of order 256
.equ .Linverse_root, 86
.equ .Lreciprocal,   0x00ff00ff // (2^32 - 1) / 257

// Emit root^BitRev7(index) and its inverse.
.macro twiddle index
    set_twiddle .Lw, \index, 7, .Lroot, 1, .Lq
    .word .Lw
.endm

.macro inverse_twiddle index
    set_twiddle .Lw, \index, 7, .Linverse_root, 1, .Lq
    .word .Lw
.endm

// For an index below 8, sets .Lw to root^BitRev7(index), and .Lshift so that |.Lw| = 2^.Lshift.
.macro set_shift index, root
    set_twiddle .Lw, \index, 7, \root, 1, .Lq
    .irp shift, 1, 2, 3, 4, 5, 6, 7
        .if .Lw * .Lw == 1 << (2 * \shift)
            .set .Lshift, \shift
        .endif
    .endr
.endm

// x <- x (mod 257), or -x if `subtract` is rsb.
// Bound:    |result| <= 128 for |x| < 2^31 - 128.
// Clobbers: tmp.
.macro reduce x, tmp, subtract=sub
    smmulr  \tmp, \x, reciprocal
    add     \tmp, \tmp, \tmp, lsl #8
    \subtract \x, \x, \tmp
.endm

// (a, b) <- (a + w * b, a - w * b), unreduced.
.macro butterfly a, b, w
    mls     \b, \b, \w, \a
    rsb     \a, \b, \a, lsl #1
.endm

// The same with twiddle number `index`, below 8.
.macro shift_butterfly a, b, index
    set_shift \index, .Lroot
    .if .Lw > 0
        add     \a, \a, \b, lsl #.Lshift
        sub     \b, \a, \b, lsl #.Lshift + 1
    .else
        sub     \a, \a, \b, lsl #.Lshift
        add     \b, \a, \b, lsl #.Lshift + 1
    .endif
.endm

// (a, b) <- (a + b, w * (a - b)), unreduced.
.macro inverse_butterfly a, b, w
    add     \a, \a, \b
    sub     \b, \a, \b, lsl #1
    mul     \b, \b, \w
.endm

// The same with the inverse of twiddle number `index`, below 8.
// Clobbers: tmp.
.macro inverse_shift_butterfly a, b, index, tmp
    set_shift \index, .Linverse_root
    .if .Lw > 0
        sub     \tmp, \a, \b
    .else
        sub     \tmp, \b, \a
    .endif
    add     \a, \a, \b
    lsl     \b, \tmp, #.Lshift
.endm
