// ML-KEM product, from b's cached twist, added to 32-bit sums
//
// void mlkem_basemul_32_32(int32_t r[256], const int16_t a[256], const int16_t b[512])
//
// r += MultiplyNTTs(a, b) (mod q), which adds at most P to |r[i]|. b[256..511] is as mlkem_cache leaves it.
// P = 2 * 4095 * 9q bounds one product.
//
// Input:  |a[i]| <= 4095, |b[i]| <= 9q, |r[i]| <= 7P. Polynomials are 4-byte aligned.
// Constant time.

#include "product.inc"

product mlkem_basemul_32_32, .Lwords, .Lcached, .L32_32
