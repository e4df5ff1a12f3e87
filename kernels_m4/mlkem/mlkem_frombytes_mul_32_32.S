// ML-KEM product with an encoded polynomial, added to 32-bit sums
//
// void mlkem_frombytes_mul_32_32(int32_t r[256], const uint8_t a[384], const int16_t b[256])
//
// r += MultiplyNTTs(ByteDecode12(a), b) (mod q), which adds at most P to |r[i]|. P = 2 * 4095 * 9q bounds one
// product.
//
// Input:  |b[i]| <= 9q, |r[i]| <= 7P. Polynomials are 4-byte aligned.
// Constant time.

#include "product.inc"

product mlkem_frombytes_mul_32_32, .Lbytes, .Lcompute, .L32_32
