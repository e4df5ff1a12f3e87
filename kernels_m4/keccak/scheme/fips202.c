// The sponge construction of FIPS 202 on a bit-interleaved state. Needs no C library.

#include "fips202.h"

void keccak_f1600(uint32_t state[50]);
void keccak_absorb_lanes(uint32_t *state, const uint8_t *in, size_t lanes);
void keccak_squeeze_lanes(uint8_t *out, const uint32_t *state, size_t lanes);

enum { LANE = 8, SHA3_SUFFIX = 0x06, SHAKE_SUFFIX = 0x1f };

// Stands in for a lane of which the caller's buffer holds only a part.
typedef union {
    uint8_t bytes[LANE];
    volatile uint8_t each[LANE];  // so that a compiler makes no call to memcpy of a short loop
    volatile uint32_t words[2];
} partial_lane;

static void clear(partial_lane *lane) { lane->words[0] = lane->words[1] = 0; }

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static uint32_t *current_lane(keccak_sponge *sponge) { return sponge->state + sponge->position / LANE * 2; }

static void next_block(keccak_sponge *sponge) {
    sponge->permute(sponge->state);
    sponge->position = 0;
}

void keccak_wipe(keccak_sponge *sponge) {
    volatile uint32_t *state = sponge->state;
#pragma GCC unroll 50
    for (size_t i = 0; i < 50; i++) state[i] = 0;
}

static void init(keccak_sponge *sponge, uint32_t rate, uint32_t suffix) {
    keccak_wipe(sponge);
    sponge->rate = rate;
    sponge->position = 0;
    sponge->suffix = suffix;
    sponge->permute = keccak_f1600;
}

void shake128_init(keccak_sponge *sponge) { init(sponge, SHAKE128_RATE, SHAKE_SUFFIX); }

void shake256_init(keccak_sponge *sponge) { init(sponge, SHAKE256_RATE, SHAKE_SUFFIX); }

void sha3_init(keccak_sponge *sponge, size_t digest_size) {
    init(sponge, 200 - 2 * digest_size, SHA3_SUFFIX);
}

void keccak_absorb(keccak_sponge *sponge, const uint8_t *in, size_t size) {
    while (size) {
        size_t offset = sponge->position % LANE, step;
        if (offset || size < LANE) {
            partial_lane lane;
            clear(&lane);
            step = smaller(size, LANE - offset);
            for (size_t i = 0; i < step; i++) lane.each[offset + i] = in[i];
            keccak_absorb_lanes(current_lane(sponge), lane.bytes, 1);
            clear(&lane);
        } else {
            step = smaller(size, sponge->rate - sponge->position) / LANE * LANE;
            keccak_absorb_lanes(current_lane(sponge), in, step / LANE);
        }
        in += step;
        size -= step;
        sponge->position += step;
        if (sponge->position == sponge->rate) next_block(sponge);
    }
}

// Packs bits 0, 2, 4 and 6.
static uint32_t even_bits(uint32_t byte) {
    uint32_t pairs = (byte & 0x11) | (byte >> 1 & 0x22);
    return (pairs | pairs >> 2) & 0xf;
}

void keccak_finish(keccak_sponge *sponge) {
    uint32_t *lane = current_lane(sponge), shift = sponge->position % LANE * 4;
    lane[0] ^= even_bits(sponge->suffix) << shift;
    lane[1] ^= even_bits(sponge->suffix >> 1) << shift;
    sponge->state[sponge->rate / 4 - 1] ^= UINT32_C(1) << 31;  // the last bit of the block is an odd one
    sponge->position = sponge->rate;
}

void keccak_squeeze(keccak_sponge *sponge, uint8_t *out, size_t size) {
    while (size) {
        if (sponge->position == sponge->rate) next_block(sponge);
        size_t offset = sponge->position % LANE, step;
        if (offset || size < LANE) {
            partial_lane lane;
            step = smaller(size, LANE - offset);
            keccak_squeeze_lanes(lane.bytes, current_lane(sponge), 1);
            for (size_t i = 0; i < step; i++) out[i] = lane.each[offset + i];
            clear(&lane);
        } else {
            step = smaller(size, sponge->rate - sponge->position) / LANE * LANE;
            keccak_squeeze_lanes(out, current_lane(sponge), step / LANE);
        }
        out += step;
        size -= step;
        sponge->position += step;
    }
}

static void hash(uint8_t *out, size_t out_size, const uint8_t *in, size_t in_size, uint32_t rate,
                 uint32_t suffix) {
    keccak_sponge sponge;
    init(&sponge, rate, suffix);
    keccak_absorb(&sponge, in, in_size);
    keccak_finish(&sponge);
    keccak_squeeze(&sponge, out, out_size);
    keccak_wipe(&sponge);
}

void shake128(uint8_t *out, size_t out_size, const uint8_t *in, size_t in_size) {
    hash(out, out_size, in, in_size, SHAKE128_RATE, SHAKE_SUFFIX);
}

void shake256(uint8_t *out, size_t out_size, const uint8_t *in, size_t in_size) {
    hash(out, out_size, in, in_size, SHAKE256_RATE, SHAKE_SUFFIX);
}

void sha3_256(uint8_t out[32], const uint8_t *in, size_t in_size) {
    hash(out, 32, in, in_size, SHA3_256_RATE, SHA3_SUFFIX);
}

void sha3_512(uint8_t out[64], const uint8_t *in, size_t in_size) {
    hash(out, 64, in, in_size, SHA3_512_RATE, SHA3_SUFFIX);
}
