// ML-KEM product with an encoded polynomial, starting 32-bit sums
//
// void mlkem_frombytes_mul_16_32(int32_t r[256], const uint8_t a[384], const int16_t b[256])
//
// r = MultiplyNTTs(ByteDecode12(a), b) (mod q), with |r[i]| <= P. P = 2 * 4095 * 9q bounds one product.
//
// Input:  |b[i]| <= 9q. Polynomials are 4-byte aligned.
// Constant time.

#include "product.inc"

product mlkem_frombytes_mul_16_32, .Lbytes, .Lcompute, .L16_32
