// TurboSHAKE: SHAKE with 12 rounds and a choice of domain. It is apart from fips202.c so that other
// programs need not link a second permutation.

#include "fips202.h"

void keccak_p1600_12(uint32_t state[50]);

void turboshake128_init(keccak_sponge *sponge, uint8_t domain) {
    shake128_init(sponge);
    sponge->suffix = domain;
    sponge->permute = keccak_p1600_12;
}

void turboshake256_init(keccak_sponge *sponge, uint8_t domain) {
    turboshake128_init(sponge, domain);
    sponge->rate = SHAKE256_RATE;
}
