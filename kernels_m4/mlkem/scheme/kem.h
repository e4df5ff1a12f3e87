// ML-KEM: FIPS 203, sections 6 and 7. The including file sets the parameters and API(name).
//
// No branch, address or division depends on a secret. Secrets live in a workspace, which each function wipes
// together with the frames of its callees.

#include "../../wipe.h"
#include "pke.h"

#define NOINLINE static __attribute__((noinline))

enum {
    // The secret key is s, the public key, its hash, and z.
    PUBLIC_KEY_AT = VECTOR_BYTES,
    HASH_AT = PUBLIC_KEY_AT + PUBLIC_KEY_BYTES,
    Z_AT = HASH_AT + SEED_BYTES,
};

// `size` is a multiple of 4, here and in `differences`.
static void copy(uint8_t *restrict to, const uint8_t *restrict from, size_t size) {
    for (size_t i = 0; i != size; i += 4) *(loose_word *)(to + i) = opaque(*(const loose_word *)(from + i));
}

// Zero if the two are equal.
static uint32_t differences(const uint8_t *a, const uint8_t *b, size_t size) {
    uint32_t found = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i != size; i += 4) {
        found = opaque(found | (*(const loose_word *)(a + i) ^ *(const loose_word *)(b + i)));
    }
    return found;
}

// Ends a hash that `w->sponge` has been set up for.
static void hash(workspace *w, uint8_t *out, size_t out_size, const uint8_t *in, size_t in_size) {
    keccak_absorb(&w->sponge, in, in_size);
    keccak_finish(&w->sponge);
    keccak_squeeze(&w->sponge, out, out_size);
}

// out <- H(pk)
static void hash_public_key(workspace *w, uint8_t *out, const uint8_t *pk) {
    sha3_init(&w->sponge, SEED_BYTES);
    hash(w, out, SEED_BYTES, pk, PUBLIC_KEY_BYTES);
}

// derived <- G(the first `size` bytes of hashed)
static void derive(workspace *w, size_t size) {
    sha3_init(&w->sponge, sizeof w->derived);
    hash(w, w->derived, sizeof w->derived, w->hashed, size);
}

// Algorithm 16.
NOINLINE void generate(workspace *w, uint8_t *pk, uint8_t *sk, const uint8_t *coins) {
    const uint8_t *rho = w->derived, *sigma = w->derived + SEED_BYTES;
    copy(w->hashed, coins, SEED_BYTES);
    w->hashed[SEED_BYTES] = K;
    derive(w, SEED_BYTES + 1);
    pke_generate(w, pk, sk, rho, sigma);
    copy(pk + VECTOR_BYTES, rho, SEED_BYTES);
    copy(sk + PUBLIC_KEY_AT, pk, PUBLIC_KEY_BYTES);
    hash_public_key(w, sk + HASH_AT, pk);
    copy(sk + Z_AT, coins + SEED_BYTES, SEED_BYTES);
}

// Algorithm 17.
NOINLINE void encapsulate(workspace *w, uint8_t *ct, uint8_t *ss, const uint8_t *pk, const uint8_t *m) {
    copy(w->hashed, m, SEED_BYTES);
    hash_public_key(w, w->hashed + SEED_BYTES, pk);
    derive(w, sizeof w->hashed);
    pke_encrypt(w, ct, pk, w->hashed, w->derived + SEED_BYTES);
    copy(ss, w->derived, SEED_BYTES);
}

// Algorithm 18. `again` receives the ciphertext that the decrypted message should have had.
NOINLINE void decapsulate(workspace *w, uint8_t *again, uint8_t *ss, const uint8_t *ct, const uint8_t *sk) {
    pke_decrypt(w, w->hashed, ct, sk);
    copy(w->hashed + SEED_BYTES, sk + HASH_AT, SEED_BYTES);
    derive(w, sizeof w->hashed);
    pke_encrypt(w, again, sk + PUBLIC_KEY_AT, w->hashed, w->derived + SEED_BYTES);

    uint8_t *rejection = w->hashed;
    shake256_init(&w->sponge);
    keccak_absorb(&w->sponge, sk + Z_AT, SEED_BYTES);
    hash(w, rejection, SEED_BYTES, ct, CIPHERTEXT_BYTES);

    uint32_t found = differences(ct, again, CIPHERTEXT_BYTES);
    uint32_t rejected = opaque(-(opaque(found | -found) >> 31));  // all ones or zero
    for (size_t i = 0; i < SEED_BYTES; i++) {
        ss[i] = w->derived[i] ^ ((w->derived[i] ^ rejection[i]) & rejected);
    }
}

int API(keypair_derand)(uint8_t *pk, uint8_t *sk, const uint8_t coins[64]) {
    workspace w;
    generate(&w, pk, sk, coins);
    wipe(&w, sizeof w);
    wipe_dead_frames();
    return 0;
}

int API(enc_derand_unchecked)(uint8_t *ct, uint8_t *ss, const uint8_t *pk, const uint8_t m[32]) {
    workspace w;
    encapsulate(&w, ct, ss, pk, m);
    wipe(&w, sizeof w);
    wipe_dead_frames();
    return 0;
}

int API(dec_unchecked)(uint8_t *ss, const uint8_t *ct, const uint8_t *sk) {
    workspace w;
    _Alignas(8) uint8_t again[CIPHERTEXT_BYTES];
    decapsulate(&w, again, ss, ct, sk);
    wipe(again, sizeof again);
    wipe(&w, sizeof w);
    wipe_dead_frames();
    return 0;
}

// Section 7.2: every 12-bit value is below q. Adding 2^12 - q to each then carries out of none.
int API(check_pk)(const uint8_t *pk) {
    const uint32_t excess = (4096 - Q) * 0x1001;
    uint32_t carries = 0;
    for (const uint8_t *group = pk; group != pk + VECTOR_BYTES; group += 12) {
#pragma GCC unroll 4
        for (unsigned i = 0; i < 4; i++) {
            uint32_t two = field(group, 24 * i, 24);
            carries |= (two + excess) ^ two ^ excess;
        }
    }
    return carries & (1 << 12 | 1 << 24) ? -1 : 0;
}

// Section 7.3: the key holds the hash of its public part.
int API(check_sk)(const uint8_t *sk) {
    uint8_t expected[SEED_BYTES];
    sha3_256(expected, sk + PUBLIC_KEY_AT, PUBLIC_KEY_BYTES);
    return differences(expected, sk + HASH_AT, SEED_BYTES) ? -1 : 0;
}

int API(enc_derand)(uint8_t *ct, uint8_t *ss, const uint8_t *pk, const uint8_t m[32]) {
    return API(check_pk)(pk) ? -1 : API(enc_derand_unchecked)(ct, ss, pk, m);
}

int API(dec)(uint8_t *ss, const uint8_t *ct, const uint8_t *sk) {
    return API(check_sk)(sk) ? -1 : API(dec_unchecked)(ss, ct, sk);
}

int API(keypair)(uint8_t *pk, uint8_t *sk) {
    _Alignas(8) uint8_t coins[2 * SEED_BYTES];
    int status = randombytes(coins, sizeof coins) ? -1 : API(keypair_derand)(pk, sk, coins);
    wipe(coins, sizeof coins);
    return status;
}

int API(enc)(uint8_t *ct, uint8_t *ss, const uint8_t *pk) {
    _Alignas(8) uint8_t m[SEED_BYTES];
    int status = randombytes(m, sizeof m) ? -1 : API(enc_derand)(ct, ss, pk, m);
    wipe(m, sizeof m);
    return status;
}
