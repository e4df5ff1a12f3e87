// ML-DSA sum of a polynomial and a small one, with a check of its range
//
// Adds a to r. Returns 0 if the low 24 bits of every sum, as a signed number, are from `low` to `high`, and
// otherwise 1. The top byte is left out because a decomposed coefficient has its high bits there.
//
// Input:  |low|, |high| <= 2^21, and |r[i]| <= 2^21 apart from its top byte.
// Constant time: nothing shows which coefficient is out of range.

#include <stdint.h>

uint32_t mldsa_add_check(int32_t r[restrict 256], const int16_t a[restrict 256], int32_t low, int32_t high) {
    uint32_t signs = 0;
    for (const int32_t *end = r + 256; r != end; r += 4, a += 4) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            int32_t sum = r[i] += a[i];
            signs |= (sum - low) | (high - sum);
        }
    }
    return signs >> 23 & 1;
}
