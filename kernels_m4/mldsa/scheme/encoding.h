// The encodings of FIPS 204, section 7.2, that run once an operation, and the hints (section 7.4).

#include "layout.h"

NOINLINE void pack_s(uint8_t *out, const int32_t s[N]) { pack(out, s, S_BITS, ETA, -1, 0); }

NOINLINE void pack_z(uint8_t *out, const int32_t z[N]) {
    pack(out, z, Z_BITS, GAMMA1, -1, 0);
}

// Power2Round (Algorithm 35) of 0 <= t[i] < q. t0 is t modulo 2^D, so packing takes it straight from t.
NOINLINE void pack_t(uint8_t *t1, uint8_t *t0, const int32_t t[N]) {
    pack(t1, t, T1_BITS, (1 << (D - 1)) - 1, 1, D);
    pack(t0, t, D, 1 << (D - 1), -1, 0);
}

NOINLINE void unpack_t0(int32_t t0[N], const uint8_t *in) {
    unpack(t0, in, D, 1 << (D - 1), -1);
}

// Gives t1 * 2^D.
NOINLINE void unpack_t1(int32_t t1[N], const uint8_t *in) {
    unpack(t1, in, T1_BITS, 0, 1 << D);
}

// Gives sign * s. Returns 1 if a field is above 2 * ETA, which key generation never writes.
// Reads a byte past 3-bit fields, where a secret key always has one.
static uint32_t unpack_s(int16_t s[N], const uint8_t *in, int32_t sign) {
    uint32_t signs = 0;
    for (const int16_t *end = s + N; s != end; s += 8, in += S_BITS) {
        const uint32_t fields = *(const unaligned_word *)in;
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
            int32_t value = ETA - (int32_t)(fields >> S_BITS * i & ((1 << S_BITS) - 1));
            s[i] = (int16_t)(sign * value);
            signs |= value + ETA;
        }
    }
    return signs >> 31;
}

// Whether any |a[i]| >= bound, in constant time.
static uint32_t exceeds(const int32_t a[N], int32_t bound) {
    uint32_t signs = 0;
#pragma GCC unroll 8
    for (int i = 0; i < N; i++) signs |= (bound - 1 - a[i]) | (bound - 1 + a[i]);
    return signs >> 31;
}

// MakeHint (Algorithm 39) as a bit for each coefficient, in constant time. Returns how many are set.
// w is decomposed, with c * s2 taken from its low bits. Adding c * t0 changes the high bits if the low bits
// leave (-gamma2, gamma2], except that high bits of zero also cover -gamma2.
static uint32_t make_hints(uint32_t hints[N / 32], const int32_t w[N], const int32_t ct0[N]) {
    uint32_t count = 0;
    for (int word = 0; word < N / 32; word++, w += 32, ct0 += 32) {
        uint32_t bits = 0;
#pragma GCC unroll 4
        for (int i = 0; i < 32; i++) {
            int32_t low = (w[i] & MLDSA_LOW_MASK) + ct0[i];
            int32_t lowest = (uint32_t)(MLDSA_LOW_MASK - w[i]) >> 31;
            uint32_t hint = (uint32_t)((low - lowest) | (2 * GAMMA2 - low)) >> 31;
            bits = bits << 1 | hint;
            count += hint;
        }
        hints[word] = bits;
    }
    return count;
}

// HintBitPack (Algorithm 20) of at most OMEGA hints, which are public by now.
static void pack_hints(signature *sig, uint32_t hints[K][N / 32]) {
    uint32_t count = 0;
    for (int i = 0; i < K; i++) {
        for (int word = 0; word < N / 32; word++) {
            for (uint32_t bits = hints[i][word]; bits; bits ^= 0x80000000u >> __builtin_clz(bits))
                sig->hint_positions[count++] = (uint8_t)(32 * word + __builtin_clz(bits));
        }
        sig->hint_ends[i] = (uint8_t)count;
    }
    while (count < OMEGA) sig->hint_positions[count++] = 0;
}

// The checks of HintBitUnpack (Algorithm 21), which leave each set of hints one encoding.
static int hints_are_well_formed(const signature *sig) {
    uint32_t start = 0;
    for (int i = 0; i < K; i++) {
        const uint32_t end = sig->hint_ends[i];
        if (end < start || end > OMEGA) return 0;
        for (uint32_t j = start + 1; j < end; j++)
            if (sig->hint_positions[j - 1] >= sig->hint_positions[j]) return 0;
        start = end;
    }
    for (; start < OMEGA; start++)
        if (sig->hint_positions[start]) return 0;
    return 1;
}

// UseHint (Algorithm 40) on one coefficient: corrects its field of w1, given its decomposed word.
static void use_hint(uint8_t w1[32 * W1_BITS], uint32_t position, uint32_t decomposed) {
    const uint32_t high = decomposed >> MLDSA_HIGH_SHIFT, bit = position * W1_BITS;
    const uint32_t step = (decomposed & MLDSA_LOW_MASK) > GAMMA2 ? 1 : HIGH_VALUES - 1;
    const uint32_t change = (high ^ (high + step) % HIGH_VALUES) << bit % 8;
    w1[bit / 8] ^= (uint8_t)change;
    if (change >> 8) w1[bit / 8 + 1] ^= (uint8_t)(change >> 8);
}
