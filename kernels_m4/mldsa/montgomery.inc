// Signed Montgomery arithmetic modulo q = 8380417, with R = 2^32.
// The macros expect q = .Lq and q_inverse = .Lminus_q_inverse in the registers of those names.

#include "../common.inc"

.equ .Lq,               8380417
.equ .Lminus_q_inverse, -58728449       // -1 / q (mod 2^32)
.equ .Lroot,            1753            // of order 512
.equ .Linverse_root,    731434
.equ .Lscale,           (1 << 56) % .Lq // 2^32 / 256 as a twiddle: ends an inverse NTT

.macro load_modulus
    load_constant q, .Lq
    load_constant q_inverse, .Lminus_q_inverse
.endm

// Emits root^BitRev8(index) * 2^32 (mod q), below q/2 in size.
.macro twiddle index
    set_twiddle .Lw, \index, 8, .Lroot, (1<<32), .Lq
    .word .Lw
.endm

// Emits the inverse of what `twiddle` stands for, times `factor`.
.macro inverse_twiddle index, factor=(1<<32)
    set_twiddle .Lw, \index, 8, .Linverse_root, \factor, .Lq
    .word .Lw
.endm

// high <- x / 2^32 (mod q), for the 64-bit x in (low, high).
// Bound:    |result| <= |x| / 2^32 + q/2.
// Clobbers: low, multiple.
.macro reduce low, high, multiple
    mul     \multiple, \low, q_inverse
    smlal   \low, \high, \multiple, q   // clears the low word
.endm

// a <- a * b / 2^32 (mod q).
// Bound:    |result| <= |a * b| / 2^32 + q/2.
// Clobbers: low, multiple.
.macro mul_montgomery a, b, low, multiple
    smull   \low, \a, \a, \b
    reduce  \low, \a, \multiple
.endm

// (a, b) <- (a + w * b, a - w * b) (mod q), for a w from `twiddle`.
// Bound:    for |b| <= 15q, the results exceed |a| by less than 0.52q.
// Clobbers: low, product.
.macro butterfly a, b, w, low, product
    smull   \low, \product, \b, \w
    reduce  \low, \product, \b
    sub     \b, \a, \product
    add     \a, \a, \product
.endm

// (a, b) <- (a + b, w * (a - b)) (mod q), which undoes `butterfly` but for a factor of 2.
// Bound:    the product is at most |a - b| * q / 2^33 + q/2.
// Clobbers: low, tmp.
.macro inverse_butterfly a, b, w, low, tmp
    sub     \tmp, \a, \b
    add     \a, \a, \b
    smull   \low, \b, \tmp, \w
    reduce  \low, \b, \tmp
.endm
