// What follows from a parameter set: bounds, and the layout of keys and signatures (FIPS 204, section 7.2).

#ifndef CYCLEFARM_MLDSA_LAYOUT_H
#define CYCLEFARM_MLDSA_LAYOUT_H

#include "../decompose.h"

enum {
    N = 256,
    Q = MLDSA_Q,
    D = 13,
    BETA = TAU * ETA,
    GAMMA1 = 1 << GAMMA1_BITS,
    GAMMA2 = (Q - 1) / GAMMA2_DIVISOR,
    HIGH_VALUES = GAMMA2_DIVISOR / 2,

    S_BITS = ETA == 2 ? 3 : 4,
    T1_BITS = 23 - D,
    W1_BITS = HIGH_VALUES == 16 ? 4 : 6,
    Z_BITS = GAMMA1_BITS + 1,
};

#define ALIGNED _Alignas(8)
#define NOINLINE static __attribute__((noinline))

// Bytes only, so these have no padding and fit any address.
typedef struct __attribute__((may_alias)) {
    uint8_t rho[32], t1[K][32 * T1_BITS];
} public_key;

typedef struct __attribute__((may_alias)) {
    uint8_t rho[32], key[32], tr[64], s1[L][32 * S_BITS], s2[K][32 * S_BITS], t0[K][32 * D];
} secret_key;

typedef struct __attribute__((may_alias)) {
    uint8_t commitment[LAMBDA / 4], z[L][32 * Z_BITS], hint_positions[OMEGA], hint_ends[K];
} signature;

_Static_assert(sizeof(public_key) == CONSTANT(PUBLICKEYBYTES), "public key size");
_Static_assert(sizeof(secret_key) == CONSTANT(SECRETKEYBYTES), "secret key size");
_Static_assert(sizeof(signature) == CONSTANT(BYTES), "signature size");

#endif
