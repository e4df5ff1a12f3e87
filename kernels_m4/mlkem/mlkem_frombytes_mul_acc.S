// ML-KEM product with an encoded polynomial, added to 16-bit sums
//
// void mlkem_frombytes_mul_acc(int16_t r[256], const uint8_t a[384], const int16_t b[256])
//
// r += MultiplyNTTs(ByteDecode12(a), b) * -2^-32 (mod q), which adds at most 1664 to |r[i]|.
//
// Input:  |b[i]| <= 9q, |r[i]| <= 9q. Polynomials are 4-byte aligned.
// Constant time.

#include "product.inc"

product mlkem_frombytes_mul_acc, .Lbytes, .Lcompute, .Ladd
