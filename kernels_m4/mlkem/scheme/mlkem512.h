// ML-KEM-512 (FIPS 203) for the Cortex-M4 and M7, with the FPU on. It has had no outside audit.
//
// Buffers have the sizes below and any alignment, and must not overlap. Functions return 0, or -1 with
// nothing written if a key fails its check or randombytes fails.

#ifndef CYCLEFARM_MLKEM512_H
#define CYCLEFARM_MLKEM512_H

#include <stddef.h>
#include <stdint.h>

#define MLKEM512_PUBLICKEYBYTES 800
#define MLKEM512_SECRETKEYBYTES 1632
#define MLKEM512_CIPHERTEXTBYTES 768
#define MLKEM512_BYTES 32

// You supply this: a cryptographic generator that returns 0 on success.
int randombytes(uint8_t *out, size_t size);

int mlkem512_crypto_kem_keypair(uint8_t *pk, uint8_t *sk);
int mlkem512_crypto_kem_enc(uint8_t *ct, uint8_t *ss, const uint8_t *pk);
// A bad ciphertext is no error: it gives an unrelated secret.
int mlkem512_crypto_kem_dec(uint8_t *ss, const uint8_t *ct, const uint8_t *sk);

// With the caller's randomness: d and then z, or m.
int mlkem512_crypto_kem_keypair_derand(uint8_t *pk, uint8_t *sk, const uint8_t coins[64]);
int mlkem512_crypto_kem_enc_derand(uint8_t *ct, uint8_t *ss, const uint8_t *pk, const uint8_t m[32]);

// The checks of sections 7.2 and 7.3, which enc and dec make each time, and the forms for a checked key.
int mlkem512_crypto_kem_check_pk(const uint8_t *pk);
int mlkem512_crypto_kem_check_sk(const uint8_t *sk);
int mlkem512_crypto_kem_enc_derand_unchecked(uint8_t *ct, uint8_t *ss, const uint8_t *pk,
                                             const uint8_t m[32]);
int mlkem512_crypto_kem_dec_unchecked(uint8_t *ss, const uint8_t *ct, const uint8_t *sk);

#endif
