// ML-DSA-87 (FIPS 204). It has had no outside audit.
//
// Every function returns 0, or -1 if the signature is invalid, the context is longer than 255 bytes, the
// secret key is malformed or randombytes fails. Buffers may have any alignment. The FPU must be on.

#ifndef CYCLEFARM_MLDSA87_H
#define CYCLEFARM_MLDSA87_H

#include <stddef.h>
#include <stdint.h>

#define MLDSA87_PUBLICKEYBYTES 2592
#define MLDSA87_SECRETKEYBYTES 4896
#define MLDSA87_BYTES 4627

#ifdef __cplusplus
extern "C" {
#endif

// You supply this, from an approved generator. It returns 0 on success.
int randombytes(uint8_t *out, size_t size);

int mldsa87_crypto_sign_keypair(uint8_t *pk, uint8_t *sk);
int mldsa87_crypto_sign_keypair_derand(uint8_t *pk, uint8_t *sk, const uint8_t seed[32]);

// Detached signatures. An rnd of 32 zeros gives the standard's deterministic variant.
int mldsa87_crypto_sign_signature(uint8_t *sig, size_t *siglen, const uint8_t *m, size_t mlen,
                                  const uint8_t *ctx, size_t ctxlen, const uint8_t *sk);
int mldsa87_crypto_sign_signature_derand(uint8_t *sig, size_t *siglen, const uint8_t *m, size_t mlen,
                                         const uint8_t *ctx, size_t ctxlen, const uint8_t *sk,
                                         const uint8_t rnd[32]);
int mldsa87_crypto_sign_verify(const uint8_t *sig, size_t siglen, const uint8_t *m, size_t mlen,
                               const uint8_t *ctx, size_t ctxlen, const uint8_t *pk);

// sm is the signature, then the message. m may overlap sm, and is written only if the signature is valid.
int mldsa87_crypto_sign(uint8_t *sm, size_t *smlen, const uint8_t *m, size_t mlen, const uint8_t *ctx,
                        size_t ctxlen, const uint8_t *sk);
int mldsa87_crypto_sign_open(uint8_t *m, size_t *mlen, const uint8_t *sm, size_t smlen, const uint8_t *ctx,
                             size_t ctxlen, const uint8_t *pk);

// Algorithms 7 and 8 with M' = prefix || m, for test vectors and HashML-DSA. sig has MLDSA87_BYTES bytes.
int mldsa87_crypto_sign_signature_internal(uint8_t *sig, const uint8_t *m, size_t mlen, const uint8_t *prefix,
                                           size_t prefixlen, const uint8_t rnd[32], const uint8_t *sk);
int mldsa87_crypto_sign_verify_internal(const uint8_t *sig, const uint8_t *m, size_t mlen,
                                        const uint8_t *prefix, size_t prefixlen, const uint8_t *pk);

#ifdef __cplusplus
}
#endif

#endif
