// K-PKE: FIPS 203, section 5. The including file sets K, ETA1, DU and DV.
//
// The matrix is never stored: each entry is sampled, multiplied and dropped. A row's products are summed in
// 32 bits and reduced once.

#include "../../keccak/scheme/fips202.h"
#include "../packing.h"
#include "mlkem_kernels.h"

#define PASTE(name, number) name##number
#define NUMBERED(name, number) PASTE(name, number)

enum {
    ETA2 = 2,
    SEED_BYTES = 32,
    POLY_BYTES = 384,
    VECTOR_BYTES = K * POLY_BYTES,
    PUBLIC_KEY_BYTES = VECTOR_BYTES + SEED_BYTES,
    U_BYTES = 32 * DU,
    CIPHERTEXT_BYTES = K * U_BYTES + 32 * DV,
    BLOCK_CANDIDATES = SHAKE128_RATE * 2 / 3,
};

// Every buffer that can hold a secret, so that one wipe covers them. Each size is a multiple of 8 bytes.
typedef struct {
    _Alignas(8) int16_t vector[K][512];     // in the NTT domain, each followed by its cached twist
    int32_t sum[256];                       // of a row's products so far
    int16_t result[256];
    int16_t term[256 + BLOCK_CANDIDATES];   // an entry of the matrix and its overshoot, or an addend
    uint8_t stream[64 * 3];                 // a block of SHAKE128, or the bytes of one noise polynomial
    keccak_sponge sponge;
    uint8_t hashed[2 * SEED_BYTES];         // G's input
    uint8_t derived[2 * SEED_BYTES];        // G's output
} workspace;

// term <- SampleNTT(rho || first || second)
static void sample_entry(workspace *w, const uint8_t *rho, uint8_t first, uint8_t second) {
    const uint8_t indices[2] = {first, second};
    shake128_init(&w->sponge);
    keccak_absorb(&w->sponge, rho, SEED_BYTES);
    keccak_absorb(&w->sponge, indices, sizeof indices);
    keccak_finish(&w->sponge);
    for (size_t count = 0; count < 256;) {
        keccak_squeeze(&w->sponge, w->stream, SHAKE128_RATE);
        count += mlkem_sample_uniform(w->term + count, w->stream);
    }
}

// r <- SamplePolyCBD(PRF(seed, nonce))
static void sample_noise(workspace *w, int16_t *r, const uint8_t *seed, uint8_t nonce, unsigned eta) {
    shake256_init(&w->sponge);
    keccak_absorb(&w->sponge, seed, SEED_BYTES);
    keccak_absorb(&w->sponge, &nonce, 1);
    keccak_finish(&w->sponge);
    keccak_squeeze(&w->sponge, w->stream, 64 * eta);
    (eta == ETA1 ? NUMBERED(mlkem_noise, ETA1) : mlkem_noise2)(r, w->stream);
}

// vector <- the NTTs of the first K noise polynomials
static void sample_vector(workspace *w, const uint8_t *seed) {
    for (unsigned i = 0; i < K; i++) {
        sample_noise(w, w->vector[i], seed, i, ETA1);
        mlkem_ntt(w->vector[i]);
        mlkem_cache(w->vector[i]);
    }
}

// result <- row i of A, or of its transpose, times vector * -2^-32
static void multiply_row(workspace *w, const uint8_t *rho, unsigned i, int transposed) {
    for (unsigned j = 0; j < K; j++) {
        sample_entry(w, rho, transposed ? i : j, transposed ? j : i);
        if (j == 0) {
            mlkem_basemul_16_32(w->sum, w->term, w->vector[j]);
        } else if (j < K - 1) {
            mlkem_basemul_32_32(w->sum, w->term, w->vector[j]);
        } else {
            mlkem_basemul_32_16(w->result, w->term, w->vector[j], w->sum);
        }
    }
}

// result <- the inverse NTT of the inner product of an encoded vector and `vector`
static void multiply_encoded(workspace *w, const uint8_t *encoded) {
    mlkem_frombytes_mul_16_32(w->sum, encoded, w->vector[0]);
    for (unsigned j = 1; j < K - 1; j++) {
        mlkem_frombytes_mul_32_32(w->sum, encoded + j * POLY_BYTES, w->vector[j]);
    }
    mlkem_frombytes_mul_32_16(w->result, encoded + (K - 1) * POLY_BYTES, w->vector[K - 1], w->sum);
    mlkem_invntt(w->result);
}

static void add_noise(workspace *w, const uint8_t *seed, uint8_t nonce) {
    sample_noise(w, w->term, seed, nonce, ETA2);
    mlkem_add(w->result, w->result, w->term);
}

// Algorithm 13, from G's output on. It leaves the caller to append rho to t.
static void pke_generate(workspace *w, uint8_t *t, uint8_t *s, const uint8_t *rho, const uint8_t *sigma) {
    sample_vector(w, sigma);
    for (unsigned i = 0; i < K; i++) {
        multiply_row(w, rho, i, 0);
        mlkem_unscale(w->result);
        sample_noise(w, w->term, sigma, K + i, ETA1);
        mlkem_ntt(w->term);
        mlkem_add(w->result, w->result, w->term);  // at most 1665 + 3 + 11655
        mlkem_reduce(w->result);
        mlkem_encode(t + i * POLY_BYTES, w->result);
    }
    for (unsigned i = 0; i < K; i++) {
        mlkem_reduce(w->vector[i]);
        mlkem_encode(s + i * POLY_BYTES, w->vector[i]);
    }
}

// Algorithm 14.
static void pke_encrypt(workspace *w, uint8_t *ct, const uint8_t *pk, const uint8_t *m, const uint8_t *seed) {
    sample_vector(w, seed);
    for (unsigned i = 0; i < K; i++) {
        multiply_row(w, pk + VECTOR_BYTES, i, 1);
        mlkem_invntt(w->result);
        add_noise(w, seed, K + i);
        NUMBERED(mlkem_compress, DU)(ct + i * U_BYTES, w->result);
    }
    multiply_encoded(w, pk);
    add_noise(w, seed, 2 * K);
    decompress(w->term, m, 1);
    mlkem_add(w->result, w->result, w->term);
    compress(ct + K * U_BYTES, w->result, DV);
}

// Algorithm 15.
static void pke_decrypt(workspace *w, uint8_t *m, const uint8_t *ct, const uint8_t *s) {
    for (unsigned i = 0; i < K; i++) {
        NUMBERED(mlkem_decompress, DU)(w->vector[i], ct + i * U_BYTES);
        mlkem_ntt(w->vector[i]);
    }
    multiply_encoded(w, s);
    decompress(w->term, ct + K * U_BYTES, DV);
    mlkem_sub(w->result, w->term, w->result);
    compress(m, w->result, 1);
}
