// ByteEncode, ByteDecode, Compress and Decompress of FIPS 203, a word and a pair of coefficients at a time.
//
// Callers give `d` as a constant. The loops over a group then unroll, and every shift is fixed.

#ifndef CYCLEFARM_MLKEM_PACKING_H
#define CYCLEFARM_MLKEM_PACKING_H

#include <arm_acle.h>
#include <stddef.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

enum { Q = 3329, PAIRS = 128 };

// Two coefficients, the first in the bottom half.
typedef uint32_t __attribute__((may_alias)) pair;
// Four bytes at any address.
typedef uint32_t __attribute__((may_alias, aligned(1))) loose_word;

// Hides a value from the compiler, which then cannot turn arithmetic on it into a branch.
INLINE uint32_t opaque(uint32_t value) {
    __asm__("" : "+r"(value));
    return value;
}

INLINE pair top_halves(uint32_t first, uint32_t second) {
    pair result;
    __asm__("pkhtb %0, %2, %1, asr #16" : "=r"(result) : "r"(first), "r"(second));
    return result;
}

// The bottom half of `first`, and the top half of `second << shift`.
#define JOIN_HALVES(first, second, shift)                                                           \
    __extension__({                                                                                 \
        pair joined;                                                                                \
        __asm__("pkhbt %0, %1, %2, lsl %3" : "=r"(joined) : "r"(first), "r"(second), "n"(shift));   \
        joined;                                                                                     \
    })

// The fewest pairs of d-bit values that fill whole words.
INLINE unsigned group_pairs(unsigned d) { return 16 / (d & -d); }

INLINE unsigned group_bytes(unsigned d) { return group_pairs(d) * d / 4; }

// The `width` bits from bit `position` on.
INLINE uint32_t field(const uint8_t *bytes, unsigned position, unsigned width) {
    const loose_word *word = (const loose_word *)bytes + position / 32;
    unsigned shift = position % 32;
    uint32_t bits = word[0] >> shift;
    if (shift + width > 32) bits |= word[1] << (32 - shift);
    return bits & ((UINT32_C(1) << width) - 1);
}

// Writes the 2d bits that `bits_of` makes of each pair.
INLINE void pack(uint8_t *restrict out, const int16_t *restrict a, unsigned d,
                 uint32_t (*bits_of)(pair, unsigned)) {
    loose_word *word = (loose_word *)out;
    for (const pair *in = (const pair *)a; in != (const pair *)a + PAIRS; in += group_pairs(d)) {
        uint32_t pending = 0;
#pragma GCC unroll 16
        for (unsigned i = 0; i < group_pairs(d); i++) {
            uint32_t bits = bits_of(in[i], d), shift = 2 * d * i % 32;
            pending |= bits << shift;
            if (shift + 2 * d >= 32) {
                *word++ = pending;
                pending = shift + 2 * d > 32 ? bits >> (32 - shift) : 0;
            }
        }
    }
}

// Compress_d of both coefficients, which need not be reduced: adding q adds 2^d, which is dropped.
// The products are x / q with 26 bits after the point, wrong by under 1.25 in the last place. For d up to 11
// the nearest rounding boundary is at least 2^26 / (2q * 2^d) > 4.9 away.
INLINE uint32_t compress_pair(pair x, unsigned d) {
    const int32_t reciprocal = ((INT64_C(1) << 42) + Q / 2) / Q, half = 1 << (25 - d);
    uint32_t first = __smlawb(reciprocal, x, half), second = __smlawt(reciprocal, x, half);
    uint32_t mask = (UINT32_C(1) << d) - 1;
    return (first >> (26 - d) & mask) | opaque(second >> (26 - d) & mask) << d;
}

// ByteEncode_d(Compress_d(a)), for any coefficients.
INLINE void compress(uint8_t *restrict out, const int16_t *restrict a, unsigned d) {
    pack(out, a, d, compress_pair);
}

// Decompress_d(ByteDecode_d(in)), from 0 to q - 1.
INLINE void decompress(int16_t *restrict r, const uint8_t *restrict in, unsigned d) {
    const uint32_t scale = opaque(Q << (16 - d)), half = opaque(1 << 15);
    for (pair *out = (pair *)r; out != (pair *)r + PAIRS; out += group_pairs(d), in += group_bytes(d)) {
#pragma GCC unroll 16
        for (unsigned i = 0; i < group_pairs(d); i++) {
            uint32_t first = field(in, 2 * d * i, d), second = field(in, 2 * d * i + d, d);
            out[i] = top_halves(first * scale + half, second * scale + half);
        }
    }
}

#endif
