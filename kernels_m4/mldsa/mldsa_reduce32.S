// ML-DSA reduction of 32-bit coefficients
//
// void mldsa_reduce32(int32_t a[256])
//
// Subtracts round(a[i] / 2^23) * q from a[i], for q = 8380417.
//
// Input:  a[i] < 2^31 - 2^22.
// Output: |a[i]| <= 2^22 + 255 * 8191 = 6283009, which is below 0.75q.
// Constant time.

#include "each.inc"

.macro subtract_multiple x
    add     tmp, \x, #1 << 22
    asr     tmp, tmp, #23
    mls     \x, tmp, q, \x
.endm

each_coefficient mldsa_reduce32, subtract_multiple
