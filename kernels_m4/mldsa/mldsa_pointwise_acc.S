// ML-DSA accumulating product of two polynomials in the NTT domain: Montgomery arithmetic
//
// void mldsa_pointwise_acc(int32_t r[256], const int32_t a[256], const int32_t b[256])
//
// r[i] += a[i] * b[i] * 2^-32 modulo q = 8380417.
//
// Input:  |a[i]|, |b[i]| <= 15q; |r[i]| <= B, for any B up to 255q.
// Output: |r[i]| < B + q.
// Constant time.

#include "pointwise.inc"

pointwise_product mldsa_pointwise_acc, accumulate=1
