// ML-KEM difference of two polynomials
//
// void mlkem_sub(int16_t r[256], const int16_t a[256], const int16_t b[256])
//
// r = a - b, not reduced.
//
// Input:  |a[i]|, |b[i]| < 2^14. All are 4-byte aligned; r may be the same buffer as a or b.
// Constant time.

#include "elementwise.inc"

combine mlkem_sub, usub16
