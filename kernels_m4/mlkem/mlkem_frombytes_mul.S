// ML-KEM product with an encoded polynomial, reduced
//
// void mlkem_frombytes_mul(int16_t r[256], const uint8_t a[384], const int16_t b[256])
//
// r = MultiplyNTTs(ByteDecode12(a), b) * -2^-32 (mod q), with |r[i]| <= 1664.
//
// Input:  |b[i]| <= 9q. Polynomials are 4-byte aligned. r may be the same buffer as b.
// Constant time.

#include "product.inc"

product mlkem_frombytes_mul, .Lbytes, .Lcompute, .Lset
