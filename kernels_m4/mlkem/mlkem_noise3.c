// ML-KEM centred binomial noise for eta = 3
//
// SamplePolyCBD of FIPS 203, Algorithm 8, with signed results. r is 4-byte aligned.
// Constant time.

#include "packing.h"

// Two coefficients, from the four sums in the low 12 bits.
INLINE pair differences(uint32_t sums, uint32_t mask) {
    pair halves = JOIN_HALVES(sums, sums, 10);
    return __ssub16(halves & mask, halves >> 3 & mask);
}

void mlkem_noise3(int16_t r[restrict 256], const uint8_t bytes[restrict 192]) {
    const uint32_t thirds = opaque(0x249249), mask = opaque(0x00030003);
    for (pair *out = (pair *)r; out != (pair *)r + PAIRS; out += 8, bytes += 12) {
#pragma GCC unroll 4
        for (unsigned i = 0; i < 4; i++) {
            uint32_t bits = field(bytes, 24 * i, 24);
            uint32_t sums = (bits & thirds) + (bits >> 1 & thirds) + (bits >> 2 & thirds);  // of each three
            out[2 * i] = differences(sums, mask);
            out[2 * i + 1] = differences(sums >> 12, mask);
        }
    }
}
