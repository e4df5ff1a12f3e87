// ML-DSA asymmetric product of two polynomials in the Fermat transform's domain, modulo 257
//
// void mldsa257_asymmetric_mul(int32_t r[256], const int16_t a[256], const int16_t b[256],
//                              const int16_t twisted[256])
//
// r = a * b, where `twisted` is mldsa257_pointmul of b. The results are not reduced.
//
// Input:  |a[i]|, |b[i]|, |twisted[i]| <= 128. All are 4-byte aligned.
// Output: |r[i]| <= 2^15.
// Constant time.

#include "../common.inc"
#include "small_products.inc"

.macro store_unreduced
    str     odd, [r_ptr, #4]
    str     even, [r_ptr], #8
.endm

begin_function mldsa257_asymmetric_mul
    push    {r4-r7, lr}
    asymmetric_loop store_unreduced
    pop     {r4-r7, pc}
end_of mldsa257_asymmetric_mul
