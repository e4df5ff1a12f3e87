// ML-DSA high and low bits for gamma2 = (q - 1) / 32, with the high bits packed in 4-bit fields
//
// With (r1, r0) = Decompose(w[i]) of FIPS 204, Algorithm 36, field i of out is r1, and w[i] becomes
// (r1 << 24) + r0 + gamma2.
//
// Input:  |w[i]| <= 0.75q, which covers all that mldsa_intt returns. out is 4-byte aligned.
// Constant time.

#include "decompose.h"

void mldsa_decompose4(uint8_t out[restrict 128], int32_t w[restrict 256]) {
    decompose(out, w, 4, (MLDSA_Q - 1) / 32);
}
