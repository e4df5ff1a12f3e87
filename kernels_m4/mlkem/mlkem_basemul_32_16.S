// ML-KEM product, from b's cached twist, ending 32-bit sums
//
// void mlkem_basemul_32_16(int16_t r[256], const int16_t a[256], const int16_t b[512],
//     const int32_t sum[256])
//
// r = (sum + MultiplyNTTs(a, b)) * -2^-32 (mod q), with |r[i]| <= 1664. b[256..511] is as mlkem_cache leaves
// it. P = 2 * 4095 * 9q bounds one product.
//
// Input:  |a[i]| <= 4095, |b[i]| <= 9q, |sum[i]| <= 7P. Polynomials are 4-byte aligned.
// Constant time. Uses an FP register, so the FPU must be on.

#include "product.inc"

product mlkem_basemul_32_16, .Lwords, .Lcached, .L32_16
