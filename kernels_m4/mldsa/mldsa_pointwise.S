// ML-DSA product of two polynomials in the NTT domain: Montgomery arithmetic
//
// void mldsa_pointwise(int32_t r[256], const int32_t a[256], const int32_t b[256])
//
// r[i] = a[i] * b[i] * 2^-32 modulo q = 8380417 (FIPS 204, Algorithm 45, times the Montgomery factor).
// Multiplying by 2^32 = 4193792 (mod q) removes the factor; an inverse NTT can do so in its final scaling.
//
// Input:  |a[i]|, |b[i]| <= 15q, which covers all that mldsa_ntt returns.
//         r may be the same buffer as a or b, but may not overlap them in part.
// Output: |r[i]| < q.
// Constant time.

#include "pointwise.inc"

pointwise_product mldsa_pointwise
