// ML-DSA matrix row times a vector of 5 polynomials, in the NTT domain
//
// void mldsa_dot5(int32_t r[256], const int32_t a[5 * 256], const int32_t b[5 * 256])
//
// r[i] = the sum over j of a[256j + i] * b[256j + i] * 2^-32 modulo q = 8380417.
//
// Input:  |a[i]| <= q; |b[i]| <= 15q.
// Output: |r[i]| < 0.71q.
// Constant time.

#include "dot.inc"

dot_product mldsa_dot5, 5
