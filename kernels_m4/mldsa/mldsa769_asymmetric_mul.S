// ML-DSA asymmetric product of two polynomials in the small NTT's domain, modulo 769: Plantard arithmetic
//
// void mldsa769_asymmetric_mul(int16_t r[256], const int16_t a[256], const int16_t b[256],
//                              const int16_t twisted[256])
//
// r = a * b * -2^-32, where `twisted` is mldsa769_pointmul of b. mldsa769_intt removes the factor.
//
// Input:  |a[i]|, |b[i]|, |twisted[i]| <= 15000. All are 4-byte aligned.
// Output: |r[i]| <= 384.
// Constant time.

#include "modulo769.inc"
#include "../mlkem/plantard.inc"
#include "small_products.inc"

modulus   .req r8
q_inverse .req r9
rounding  .req lr

// Bound: each sum of products is at most 2 * 15000^2 < 9 * 769 * 2^16, as `reduce` needs.
.macro store_reduced
    reduce  even, q_inverse, modulus, rounding
    reduce  odd, q_inverse, modulus, rounding
    pkhtb   odd, odd, even, asr #16
    str     odd, [r_ptr], #4
.endm

begin_function mldsa769_asymmetric_mul
    push    {r4-r9, lr}
    load_constant modulus, .Lmodulus
    load_constant q_inverse, .Lq_inverse
    movw    rounding, #.Lrounding * .Lq
    asymmetric_loop store_reduced
    pop     {r4-r9, pc}
end_of mldsa769_asymmetric_mul
