// ML-KEM product with an encoded polynomial, ending 32-bit sums
//
// void mlkem_frombytes_mul_32_16(int16_t r[256], const uint8_t a[384], const int16_t b[256],
//     const int32_t sum[256])
//
// r = (sum + MultiplyNTTs(ByteDecode12(a), b)) * -2^-32 (mod q), with |r[i]| <= 1664. P = 2 * 4095 * 9q
// bounds one product.
//
// Input:  |b[i]| <= 9q, |sum[i]| <= 7P. Polynomials are 4-byte aligned.
// Constant time. Uses an FP register, so the FPU must be on.

#include "product.inc"

product mlkem_frombytes_mul_32_16, .Lbytes, .Lcompute, .L32_16
