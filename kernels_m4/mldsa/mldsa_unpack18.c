// ML-DSA mask or response from 18-bit fields
//
// r = BitUnpack(in, gamma1 - 1, gamma1) of FIPS 204, Algorithm 19, for gamma1 = 2^17.
//
// Input:  any bytes, at any alignment.
// Output: -gamma1 < r[i] <= gamma1.
// Constant time.

#include "fields.h"

void mldsa_unpack18(int32_t r[restrict 256], const uint8_t in[restrict 576]) {
    unpack(r, in, 18, 1 << 17, -1);
}
