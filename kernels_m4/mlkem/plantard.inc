// Plantard arithmetic modulo q = 3329, or a smaller prime if the including file sets its three constants.
//
// Let p = x / q (mod 2^32), signed. Then p * q = x + k * 2^32, where k = -x / 2^32 (mod q) and |k| is
// at most about q/2. The top half f of p is enough to find k:
//
//     k = ((f + 10) * q) >> 16,    provided that |x| <= 9 * q * 2^16.
//
// For x = a * w with a fixed w, the table holds w * -2^32 (mod q) already divided by q (mod 2^32),
// so a modular product takes two multiplies and carries no stray factor.

#include "../common.inc"

.ifndef .Lq
    .equ .Lq,         3329
    .equ .Lq_inverse, 0x6ba8f301            // 1 / q (mod 2^32)
    .equ .Lroot,      17                    // of order 256
.endif
.equ .Lrounding,  10
.equ .Lmodulus,   (.Lq << 16) | .Lrounding  // one register serves for both
.equ .Lunscale,   .Lq - (1 << 32) % .Lq     // -2^32, which undoes the factor that `reduce` leaves

// Emits factor * root^BitRev7(index) in the form that mul_twiddle takes.
.macro twiddle index, factor=1
    set_twiddle .Lw, \index, 7, .Lroot, (\factor*.Lunscale), .Lq
    .word (.Lw * .Lq_inverse) & 0xffffffff
.endm

// Emits factor * root^exponent in that form. The exponent may be negative.
.macro root_power exponent, factor=1
    .set .Lpower, \factor
    .rept (\exponent) & 255
        .set .Lpower, (.Lpower * .Lroot) % .Lq
    .endr
    twiddle 0, .Lpower
.endm

// Top half of out <- w * (the half of a that `half` names: b or t) (mod q).
// Needs:    modulus = .Lmodulus; any int16.
// Bound:    -1665 <= result <= 1664. Should f + 10 wrap, the result moves by q and stays in range.
.macro mul_twiddle out, a, half, w, modulus
    smlaw\half \out, \w, \a, \modulus
    smulbt  \out, \out, \modulus
.endm

// out <- w * a (mod q), on both halves. `out` may be a or tmp.
// Bound:    as for mul_twiddle.
// Clobbers: a and tmp.
.macro mul_pair out, a, w, modulus, tmp
    smlawb  \tmp, \w, \a, \modulus
    smlawt  \a, \w, \a, \modulus
    smulbt  \tmp, \tmp, \modulus
    smulbt  \a, \a, \modulus
    pkhtb   \out, \a, \tmp, asr #16
.endm

// (a, b) <- (a + w * b, a - w * b) (mod q), on both halves of each register.
// Bound:    the results exceed |a| by at most 1665.
// Clobbers: tmp and the GE flags.
.macro butterfly a, b, w, modulus, tmp
    mul_pair \tmp, \b, \w, \modulus, \tmp
    usub16  \b, \a, \tmp
    uadd16  \a, \a, \tmp
.endm

// Top half of x <- -x / 2^32 (mod q).
// Needs:    |x| <= 9 * q * 2^16; q_inverse = .Lq_inverse; modulus = .Lmodulus; offset = .Lrounding * q.
// Bound:    |result| <= 1664.
.macro reduce x, q_inverse, modulus, offset
    mul     \x, \x, \q_inverse
    smlatt  \x, \x, \modulus, \offset
.endm
