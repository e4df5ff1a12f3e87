// Decompose (FIPS 204, Algorithm 36) fused with w1Encode (Algorithm 28), for either gamma2.

#ifndef CYCLEFARM_MLDSA_DECOMPOSE_H
#define CYCLEFARM_MLDSA_DECOMPOSE_H

#include "fields.h"

// A decomposed coefficient is the word (r1 << 24) + r0 + gamma2. Keeping r1 there costs no instruction.
#define MLDSA_HIGH_SHIFT 24
#define MLDSA_LOW_MASK ((1 << MLDSA_HIGH_SHIFT) - 1)

// Needs -q - gamma2 <= w[i] < q - gamma2.
//
// With x = w + gamma2 reduced to [0, q), r1 is 0 for x <= alpha, 1 for x <= 2 * alpha, and so on. That covers
// the standard's special case at q - 1. A reciprocal just below 1 / alpha rounds each multiple of alpha down,
// and is too close for any other x below 2^23 to notice.
MLDSA_INLINE void decompose(uint8_t *restrict out, int32_t *restrict w, int bits, int32_t gamma2) {
    const int group = group_size(bits);
    const uint32_t alpha = 2 * gamma2, reciprocal = (1ull << 48) / alpha;
    uint32_t step = (1u << MLDSA_HIGH_SHIFT) - alpha;
    __asm__("" : "+r"(step), "+r"(gamma2));  // or GCC spends several instructions on each use of them
    for (const int32_t *end = w + 256; w != end; w += group, out += group * bits / 8) {
        uint32_t pending = 0;
#pragma GCC unroll 16
        for (int i = 0; i < group; i++) {
            int32_t x = w[i] + gamma2;
            x += MLDSA_Q & (x >> 31);
            uint32_t high = (uint64_t)(uint32_t)x * reciprocal >> 48;
            w[i] = x + high * step;
            pending = put_field((unaligned_word *)out, bits, i, high, pending);
        }
    }
}

#endif
