// ML-DSA preparation of a factor for asymmetric products modulo 257
//
// void mldsa257_pointmul(int16_t r[256], const int16_t a[256])
//
// r[2i] = a[2i], and r[2i + 1] = a[2i + 1] * 3^(2 * BitRev7(i) + 1) modulo 257.
//
// Input:  |a[i]| <= 128. Both are 4-byte aligned.
// Output: |r[i]| <= 128.
// Constant time.

#include "fermat.inc"
#include "small_products.inc"

reciprocal .req lr

// `multiply` picks the half of gamma.
.macro twist a, multiply
    \multiply odd, \a, gamma
    reduce  odd, even
    pkhbt   \a, \a, odd, lsl #16
.endm

.macro twist_both
    twist   a_first, smultb
    twist   a_second, smultt
.endm

.macro both_signs index
    set_twiddle .Lw, \index, 7, .Lroot, 1, .Lq
    .hword .Lw, -.Lw
.endm

begin_function mldsa257_pointmul
    push    {r4-r7, lr}
    load_constant reciprocal, .Lreciprocal
    pointmul_loop mldsa257_pointmul_twiddles, twist_both
    pop     {r4-r7, pc}
end_of mldsa257_pointmul

begin_table mldsa257_pointmul_twiddles
    merged_twiddles both_signs, 64, 64, 1
end_of mldsa257_pointmul_twiddles
