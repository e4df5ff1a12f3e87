// The samplers of FIPS 204, section 7.3. Their time shows which candidates were rejected, and no more.

#include "../../keccak/scheme/fips202.h"
#include "../../wipe.h"
#include "kernels.h"
#include "layout.h"

// Samplers take candidates eight at a time, so they may write this many words past a polynomial.
enum { OVERRUN = 8 };

static void absorb_seed(keccak_sponge *sponge, const uint8_t *seed, size_t size, uint32_t nonce) {
    const uint8_t suffix[2] = {(uint8_t)nonce, (uint8_t)(nonce >> 8)};
    keccak_absorb(sponge, seed, size);
    keccak_absorb(sponge, suffix, sizeof suffix);
    keccak_finish(sponge);
}

// Closes the gaps that candidates of q or more leave. Returns how many remain.
static uint32_t drop_rejected(int32_t *a, uint32_t count) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        a[kept] = a[i];
        kept += (uint32_t)(a[i] - Q) >> 31;
    }
    return kept;
}

// One row of ExpandA (Algorithms 30 and 32).
static void expand_row(int32_t a[L * N + OVERRUN], const uint8_t rho[32], uint32_t row) {
    enum { GROUP_BYTES = 8 * 3, BLOCK_GROUPS = SHAKE128_RATE / GROUP_BYTES };
    keccak_sponge sponge;
    ALIGNED uint8_t block[SHAKE128_RATE];
    for (uint32_t column = 0; column < L; column++, a += N) {
        shake128_init(&sponge);
        absorb_seed(&sponge, rho, 32, row << 8 | column);
        for (uint32_t count = 0; count < N;) {
            uint32_t groups = (N - count + 7) / 8;
            if (groups > BLOCK_GROUPS) groups = BLOCK_GROUPS;
            keccak_squeeze(&sponge, block, groups * GROUP_BYTES);
            uint32_t any_rejected = mldsa_uniform(a + count, block, groups);
            count += any_rejected ? drop_rejected(a + count, 8 * groups) : 8 * groups;
        }
    }
}

// Each of eight nibbles modulo 5. For a nibble b, b / 5 is b * 13 >> 6, and b * 13 fits in a byte.
static uint32_t nibbles_modulo_5(uint32_t nibbles) {
    const uint32_t even = (nibbles & 0x0f0f0f0f) * 13, odd = (nibbles >> 4 & 0x0f0f0f0f) * 13;
    return nibbles - 5 * ((even >> 6 & 0x03030303) | (odd >> 2 & 0x30303030));
}

// Bit 4i + 3 is set if nibble i is `limit` or more, for a limit above 8.
static uint32_t nibbles_from(uint32_t nibbles, uint32_t limit) {
    return nibbles & ((nibbles & 0x77777777) + (16 - limit) * 0x11111111);
}

// One polynomial of ExpandS (Algorithms 15, 31 and 33).
static void sample_secret(int32_t s[N + OVERRUN], keccak_sponge *sponge, const uint8_t seed[64],
                          uint32_t nonce) {
    enum { WORDS = SHAKE256_RATE / 4 };
    ALIGNED uint32_t block[WORDS];
    shake256_init(sponge);
    absorb_seed(sponge, seed, 64, nonce);
    for (uint32_t count = 0; count < N;) {
        keccak_squeeze(sponge, (uint8_t *)block, sizeof block);
        for (int word = 0; word < WORDS && count < N; word++) {
            const uint32_t accepted = ~nibbles_from(block[word], ETA == 2 ? 15 : 9);
            const uint32_t values = ETA == 2 ? nibbles_modulo_5(block[word]) : block[word];
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) {
                s[count] = ETA - (int32_t)(values >> 4 * i & 15);
                count += accepted >> (4 * i + 3) & 1;
                __asm__("" : "+r"(count) : : "memory");  // or GCC starts all eight at once, and spills
            }
        }
    }
    wipe(block, sizeof block);
}

// SampleInBall (Algorithm 29). Its addresses depend on the commitment, which is a hash.
static void sample_challenge(int16_t c[N], keccak_sponge *sponge, const uint8_t commitment[LAMBDA / 4]) {
    ALIGNED uint8_t block[SHAKE256_RATE];
    shake256_init(sponge);
    keccak_absorb(sponge, commitment, LAMBDA / 4);
    keccak_finish(sponge);
    keccak_squeeze(sponge, block, sizeof block);
    uint64_t signs = ((const unaligned_word *)block)[0] | (uint64_t)((const unaligned_word *)block)[1] << 32;

    wipe(c, N * sizeof *c);
    for (uint32_t i = N - TAU, position = 8; i < N;) {
        if (position == sizeof block) {
            keccak_squeeze(sponge, block, sizeof block);
            position = 0;
        }
        uint32_t j = block[position++];
        if (j > i) continue;
        c[i++] = c[j];
        c[j] = (int16_t)(1 - 2 * (int)(signs & 1));
        signs >>= 1;
    }
    wipe(block, sizeof block);
}
