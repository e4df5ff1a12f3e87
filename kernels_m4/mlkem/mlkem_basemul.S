// ML-KEM product of two polynomials in the NTT domain: Plantard arithmetic
//
// void mlkem_basemul(int16_t r[256], const int16_t a[256], const int16_t b[256])
//
// r = MultiplyNTTs(a, b) * -2^-32 modulo q = 3329 (FIPS 203, Algorithm 11), in the standard's order.
// Multiplying by -2^32 = 1976 (mod q) removes the factor; an inverse NTT can do so in its final scaling.
//
// Input:  |a[i]|, |b[i]| <= 9q, which covers all that mlkem_ntt returns. All are 4-byte aligned.
//         r may be the same buffer as a or b, but may not overlap them in part.
// Output: |r[i]| <= 1664 = (q - 1) / 2.
// Constant time.

#include "product.inc"

product mlkem_basemul, .Lwords, .Lcompute, .Lset
