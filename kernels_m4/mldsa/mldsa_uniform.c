// ML-DSA candidates for matrix coefficients, from SHAKE128 output
//
// r[i] = the low 23 bits of bytes 3i to 3i + 2 (FIPS 204, Algorithm 14), for 8 * groups candidates.
// Returns 1 if any is q or more, and otherwise 0. Only one in a thousand is, so the caller drops those
// afterwards, and this loop needs no branch.
//
// Input:  any bytes, 4-byte aligned; from 1 to 7 groups, which is one block.

#include "fields.h"

uint32_t mldsa_uniform(int32_t *restrict r, const uint8_t *restrict in, uint32_t groups) {
    uint32_t signs = 0;
    do {
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
            r[i] = get_field((const unaligned_word *)in, 24, i) & 0x7fffff;
            signs |= MLDSA_Q - 1 - r[i];
        }
        r += 8;
        in += 24;
    } while (--groups);
    return signs >> 31;
}
