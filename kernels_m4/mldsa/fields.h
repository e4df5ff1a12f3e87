// Polynomials as 256 little-endian bit fields (FIPS 204, section 7.1), a word at a time.
//
// `bits` is a constant wherever these are inlined, so every shift and test on it folds away.
// The bytes may have any alignment.

#ifndef CYCLEFARM_MLDSA_FIELDS_H
#define CYCLEFARM_MLDSA_FIELDS_H

#include <stdint.h>

#define MLDSA_Q 8380417
#define MLDSA_INLINE static inline __attribute__((always_inline))

typedef uint32_t __attribute__((aligned(1), may_alias)) unaligned_word;

// The fewest fields that fill whole words.
MLDSA_INLINE int group_size(int bits) { return 32 / (bits & -bits); }

// Field i of a group.
MLDSA_INLINE uint32_t get_field(const unaligned_word *words, int bits, int i) {
    int word = i * bits / 32, shift = i * bits % 32;
    uint32_t field = words[word] >> shift;
    if (shift + bits > 32) field |= words[word + 1] << (32 - shift);
    return field & ((1u << bits) - 1);
}

// Appends field i of a group. `pending` holds the bits that are not stored yet; returns its next value.
MLDSA_INLINE uint32_t put_field(unaligned_word *words, int bits, int i, uint32_t field, uint32_t pending) {
    int word = i * bits / 32, shift = i * bits % 32;
    pending |= field << shift;
    if (shift + bits < 32) return pending;
    words[word] = pending;
    return shift + bits > 32 ? field >> (32 - shift) : 0;
}

// r[i] = offset + scale * field i.
MLDSA_INLINE void unpack(int32_t *restrict r, const uint8_t *restrict in, int bits, int32_t offset,
                         int32_t scale) {
    const int group = group_size(bits);
    for (const int32_t *end = r + 256; r != end; r += group, in += group * bits / 8) {
#pragma GCC unroll 32
        for (int i = 0; i < group; i++)
            r[i] = offset + scale * (int32_t)get_field((const unaligned_word *)in, bits, i);
    }
}

// Field i = the low bits of (offset + sign * a[i]) >> dropped.
MLDSA_INLINE void pack(uint8_t *restrict out, const int32_t *restrict a, int bits, int32_t offset,
                       int32_t sign, int dropped) {
    const int group = group_size(bits);
    for (const int32_t *end = a + 256; a != end; a += group, out += group * bits / 8) {
        uint32_t pending = 0;
#pragma GCC unroll 32
        for (int i = 0; i < group; i++) {
            uint32_t field = (uint32_t)(offset + sign * a[i]) >> dropped & ((1u << bits) - 1);
            pending = put_field((unaligned_word *)out, bits, i, field, pending);
        }
    }
}

#endif
