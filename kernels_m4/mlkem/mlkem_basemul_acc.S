// ML-KEM product, added to 16-bit sums
//
// void mlkem_basemul_acc(int16_t r[256], const int16_t a[256], const int16_t b[256])
//
// r += MultiplyNTTs(a, b) * -2^-32 (mod q), which adds at most 1664 to |r[i]|.
//
// Input:  |a[i]| <= 9q, |b[i]| <= 9q, |r[i]| <= 9q. Polynomials are 4-byte aligned.
// Constant time.

#include "product.inc"

product mlkem_basemul_acc, .Lwords, .Lcompute, .Ladd
