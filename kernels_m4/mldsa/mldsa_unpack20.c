// ML-DSA mask or response from 20-bit fields
//
// r = BitUnpack(in, gamma1 - 1, gamma1) of FIPS 204, Algorithm 19, for gamma1 = 2^19.
//
// Input:  any bytes, at any alignment.
// Output: -gamma1 < r[i] <= gamma1.
// Constant time.

#include "fields.h"

void mldsa_unpack20(int32_t r[restrict 256], const uint8_t in[restrict 640]) {
    unpack(r, in, 20, 1 << 19, -1);
}
