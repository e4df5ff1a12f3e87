// SHA-3 and SHAKE (FIPS 202) and TurboSHAKE, incremental or in one call.
//
//     keccak_sponge sponge;
//     shake128_init(&sponge);
//     keccak_absorb(&sponge, seed, 34);    // any number of times
//     keccak_finish(&sponge);              // once
//     keccak_squeeze(&sponge, out, 504);   // any number of times
//     keccak_wipe(&sponge);                // if the input was secret
//
// Buffers may have any length and alignment. Multiples of 8 bytes at 4-byte aligned addresses are fastest.
// Time depends on lengths and alignment only.

#ifndef CYCLEFARM_FIPS202_H
#define CYCLEFARM_FIPS202_H

#include <stddef.h>
#include <stdint.h>

// Bytes absorbed or squeezed for each permutation. TurboSHAKE has the rates of SHAKE.
#define SHAKE128_RATE 168
#define SHAKE256_RATE 136
#define SHA3_224_RATE 144
#define SHA3_256_RATE 136
#define SHA3_384_RATE 104
#define SHA3_512_RATE 72

// May be copied, to fork a common prefix.
typedef struct {
    uint32_t state[50];  // bit-interleaved
    uint32_t rate;
    uint32_t position;  // bytes of the current block that have been absorbed or squeezed
    uint32_t suffix;    // the domain bits, then the first bit of the padding
    void (*permute)(uint32_t state[50]);
} keccak_sponge;

void shake128_init(keccak_sponge *sponge);
void shake256_init(keccak_sponge *sponge);
// `digest_size` is 28, 32, 48 or 64. Squeeze that many bytes.
void sha3_init(keccak_sponge *sponge, size_t digest_size);
// `domain` is from 0x01 to 0x7f; the usual one is 0x1f.
void turboshake128_init(keccak_sponge *sponge, uint8_t domain);
void turboshake256_init(keccak_sponge *sponge, uint8_t domain);

void keccak_absorb(keccak_sponge *sponge, const uint8_t *in, size_t size);
void keccak_finish(keccak_sponge *sponge);
// Permutes only when it needs another byte, so squeezing n blocks costs n permutations.
void keccak_squeeze(keccak_sponge *sponge, uint8_t *out, size_t size);
void keccak_wipe(keccak_sponge *sponge);

// These wipe their sponge. `out` may overlap `in`.
void shake128(uint8_t *out, size_t out_size, const uint8_t *in, size_t in_size);
void shake256(uint8_t *out, size_t out_size, const uint8_t *in, size_t in_size);
void sha3_256(uint8_t out[32], const uint8_t *in, size_t in_size);
void sha3_512(uint8_t out[64], const uint8_t *in, size_t in_size);

#endif
