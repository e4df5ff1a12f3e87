// ML-DSA (FIPS 204, sections 5 and 6). Each parameter set's file includes this once, after its parameters.
//
// Key generation and signing keep their secrets in a workspace on the stack. They wipe it, and the frames of
// their callees, before they return. The functions that use it are not inlined, so that their spills go too.

#include "encoding.h"
#include "sampling.h"

enum { MAX_CONTEXT = 255, MAX_NONCE = 0xffff };

// The two may overlap.
static void move_bytes(uint8_t *to, const uint8_t *from, size_t size) {
    if ((uintptr_t)to <= (uintptr_t)from) {
        for (size_t i = 0; i != size; i++) to[i] = from[i];
    } else {
        while (size--) to[size] = from[size];
    }
}

// Key generation (Algorithm 6). The matrix is made a row at a time.

typedef struct {
    ALIGNED int32_t s1[L * N + OVERRUN], s2[N + OVERRUN], t[N];
    struct {
        uint8_t rho[32], rho_prime[64], key[32];
    } seeds;
    keccak_sponge sponge;
} generator;

NOINLINE void generate(public_key *pk, secret_key *sk, generator *g, int32_t *row, const uint8_t seed[32]) {
    shake256_init(&g->sponge);
    absorb_seed(&g->sponge, seed, 32, L << 8 | K);
    keccak_squeeze(&g->sponge, (uint8_t *)&g->seeds, sizeof g->seeds);
    move_bytes(pk->rho, g->seeds.rho, sizeof pk->rho);
    move_bytes(sk->rho, g->seeds.rho, sizeof sk->rho);
    move_bytes(sk->key, g->seeds.key, sizeof sk->key);

    for (int j = 0; j < L; j++) {
        sample_secret(g->s1 + j * N, &g->sponge, g->seeds.rho_prime, j);
        pack_s(sk->s1[j], g->s1 + j * N);
        mldsa_ntt(g->s1 + j * N);
    }
    for (int i = 0; i < K; i++) {
        sample_secret(g->s2, &g->sponge, g->seeds.rho_prime, L + i);
        pack_s(sk->s2[i], g->s2);
        expand_row(row, g->seeds.rho, i);
        row_times_vector(g->t, row, g->s1);
        mldsa_intt(g->t);
#pragma GCC unroll 4
        for (int n = 0; n < N; n++) g->t[n] += g->s2[n];
        mldsa_caddq(g->t);
        pack_t(pk->t1[i], sk->t0[i], g->t);
    }
    shake256(sk->tr, sizeof sk->tr, (const uint8_t *)pk, sizeof *pk);
}

int API(crypto_sign_keypair_derand)(uint8_t *pk, uint8_t *sk, const uint8_t seed[32]) {
    ALIGNED int32_t row[L * N + OVERRUN];
    generator g;
    generate((public_key *)pk, (secret_key *)sk, &g, row, seed);
    wipe(&g, sizeof g);
    wipe_dead_frames();
    return 0;
}

int API(crypto_sign_keypair)(uint8_t *pk, uint8_t *sk) {
    ALIGNED uint8_t seed[32];
    int result = randombytes(seed, sizeof seed) ? -1 : API(crypto_sign_keypair_derand)(pk, sk, seed);
    wipe(seed, sizeof seed);
    return result;
}

// What signing and verification share.

// mu = H(tr || prefix || m). `mu` may be `tr`.
static void hash_message(uint8_t mu[64], const uint8_t tr[64], const uint8_t *prefix, size_t prefixlen,
                         const uint8_t *m, size_t mlen) {
    keccak_sponge sponge;
    shake256_init(&sponge);
    keccak_absorb(&sponge, tr, 64);
    keccak_absorb(&sponge, prefix, prefixlen);
    keccak_absorb(&sponge, m, mlen);
    keccak_finish(&sponge);
    keccak_squeeze(&sponge, mu, 64);
    keccak_wipe(&sponge);
}

// What Algorithms 2 and 3 put before the message. Returns its size.
static size_t context_prefix(uint8_t prefix[2 + MAX_CONTEXT], const uint8_t *ctx, size_t ctxlen) {
    prefix[0] = 0;
    prefix[1] = (uint8_t)ctxlen;
    move_bytes(prefix + 2, ctx, ctxlen);
    return 2 + ctxlen;
}

// NTT(sign * c).
static void transform_challenge(int32_t c_hat[N], const int16_t c[N], int32_t sign) {
#pragma GCC unroll 4
    for (int n = 0; n < N; n++) c_hat[n] = sign * c[n];
    mldsa_ntt(c_hat);
}

// Signing (Algorithm 7). An attempt stops at the first polynomial that fails a check, so its time shows which
// one did. The chance of that does not depend on the key.

typedef struct {
    ALIGNED int32_t y_hat[L * N];  // and later z
    int32_t w[K][N], c_hat[N], ct0[N];
    int16_t s1_hat[L][N], minus_s2_hat[K][N];  // modulo 769, as are the next three
    int16_t c_small[N], c_twisted[N], product[N];
    ALIGNED int16_t c[N];
    uint32_t hints[K][N / 32];
    uint8_t y[L][32 * Z_BITS];  // as squeezed: few attempts get far enough to unpack it again
    uint8_t w1[32 * W1_BITS], mu[64], rho_prime[64], commitment[LAMBDA / 4];
    keccak_sponge sponge;
} signer;

// Lines 11 to 16: the mask y, w = A * y, its commitment and the challenge.
static void commit(signer *s, const int32_t *matrix, uint32_t nonce) {
    for (int j = 0; j < L; j++) {
        shake256_init(&s->sponge);
        absorb_seed(&s->sponge, s->rho_prime, sizeof s->rho_prime, nonce + j);
        keccak_squeeze(&s->sponge, s->y[j], sizeof s->y[j]);
        unpack_z(s->y_hat + j * N, s->y[j]);
        mldsa_ntt(s->y_hat + j * N);
    }
    shake256_init(&s->sponge);
    keccak_absorb(&s->sponge, s->mu, sizeof s->mu);
    for (int i = 0; i < K; i++) {
        row_times_vector(s->w[i], matrix + i * L * N, s->y_hat);
        mldsa_intt(s->w[i]);
        decompose_and_pack(s->w1, s->w[i]);
        keccak_absorb(&s->sponge, s->w1, sizeof s->w1);
    }
    keccak_finish(&s->sponge);
    keccak_squeeze(&s->sponge, s->commitment, sizeof s->commitment);
    sample_challenge(s->c, &s->sponge, s->commitment);
}

// Adds c * secret to r. Returns whether all of r is then less than `bound` from `centre`.
static int add_product(signer *s, int32_t r[N], const int16_t secret_hat[N], int32_t centre, int32_t bound) {
    mldsa769_asymmetric_mul(s->product, secret_hat, s->c_small, s->c_twisted);
    mldsa769_intt(s->product);
    return !mldsa_add_check(r, s->product, centre - bound + 1, centre + bound - 1);
}

// Lines 17 to 28: the response z and the hints. Returns whether they may be released.
static int respond(signer *s, const secret_key *sk) {
#pragma GCC unroll 4
    for (int n = 0; n < N / 2; n++) ((unaligned_word *)s->c_small)[n] = ((const unaligned_word *)s->c)[n];
    mldsa769_ntt(s->c_small);
    mldsa769_pointmul(s->c_twisted, s->c_small);

    // The low bits fail most often, so they go first. Since |c * s2| <= beta, LowBits(w) - c * s2 passes
    // exactly when LowBits(w - c * s2) does, and then the two are equal.
    for (int i = 0; i < K; i++)
        if (!add_product(s, s->w[i], s->minus_s2_hat[i], GAMMA2, GAMMA2 - BETA)) return 0;
    for (int j = 0; j < L; j++) {
        unpack_z(s->y_hat + j * N, s->y[j]);
        if (!add_product(s, s->y_hat + j * N, s->s1_hat[j], 0, GAMMA1 - BETA)) return 0;
    }

    // Nearly always only the last attempt comes here, so t0 is transformed now and not kept.
    uint32_t hint_count = 0;
    transform_challenge(s->c_hat, s->c, 1);
    for (int i = 0; i < K; i++) {
        unpack_t0(s->ct0, sk->t0[i]);
        mldsa_ntt(s->ct0);
        mldsa_pointwise(s->ct0, s->ct0, s->c_hat);
        mldsa_intt(s->ct0);
        // That is exact, as |c * t0| <= tau * 2^(D - 1), which only in ML-DSA-44 can reach gamma2.
        if (TAU << (D - 1) >= GAMMA2 && exceeds(s->ct0, GAMMA2)) return 0;
        hint_count += make_hints(s->hints[i], s->w[i], s->ct0);
    }
    return hint_count <= OMEGA;
}

// Returns whether s1 and s2 are in range, as the arithmetic modulo 769 and the check of the low bits need.
static int load_secrets(signer *s, const secret_key *sk) {
    uint32_t malformed = 0;
    for (int j = 0; j < L; j++) {
        malformed |= unpack_s(s->s1_hat[j], sk->s1[j], 1);
        mldsa769_ntt(s->s1_hat[j]);
    }
    for (int i = 0; i < K; i++) {
        malformed |= unpack_s(s->minus_s2_hat[i], sk->s2[i], -1);
        mldsa769_ntt(s->minus_s2_hat[i]);
    }
    return !malformed;
}

// Makes attempts until one passes, and only then writes to sig.
NOINLINE int sign_mu(signature *sig, signer *s, int32_t *matrix, const uint8_t rnd[32],
                     const secret_key *sk) {
    if (!load_secrets(s, sk)) return -1;
    for (int i = 0; i < K; i++) expand_row(matrix + i * L * N, sk->rho, i);

    shake256_init(&s->sponge);
    keccak_absorb(&s->sponge, sk->key, sizeof sk->key);
    keccak_absorb(&s->sponge, rnd, 32);
    keccak_absorb(&s->sponge, s->mu, sizeof s->mu);
    keccak_finish(&s->sponge);
    keccak_squeeze(&s->sponge, s->rho_prime, sizeof s->rho_prime);

    for (uint32_t nonce = 0; nonce + L - 1 <= MAX_NONCE; nonce += L) {
        commit(s, matrix, nonce);
        if (!respond(s, sk)) continue;
        move_bytes(sig->commitment, s->commitment, sizeof sig->commitment);
        for (int j = 0; j < L; j++) pack_z(sig->z[j], s->y_hat + j * N);
        pack_hints(sig, s->hints);
        return 0;
    }
    return -1;
}

int API(crypto_sign_signature_internal)(uint8_t *sig, const uint8_t *m, size_t mlen, const uint8_t *prefix,
                                        size_t prefixlen, const uint8_t rnd[32], const uint8_t *sk_bytes) {
    const secret_key *sk = (const secret_key *)sk_bytes;
    ALIGNED int32_t matrix[K * L * N + OVERRUN];
    signer s;
    hash_message(s.mu, sk->tr, prefix, prefixlen, m, mlen);
    int result = sign_mu((signature *)sig, &s, matrix, rnd, sk);
    wipe(&s, sizeof s);
    wipe_dead_frames();
    return result;
}

int API(crypto_sign_signature_derand)(uint8_t *sig, size_t *siglen, const uint8_t *m, size_t mlen,
                                      const uint8_t *ctx, size_t ctxlen, const uint8_t *sk,
                                      const uint8_t rnd[32]) {
    uint8_t prefix[2 + MAX_CONTEXT];
    *siglen = 0;
    if (ctxlen > MAX_CONTEXT) return -1;
    size_t prefixlen = context_prefix(prefix, ctx, ctxlen);
    if (API(crypto_sign_signature_internal)(sig, m, mlen, prefix, prefixlen, rnd, sk)) return -1;
    *siglen = sizeof(signature);
    return 0;
}

int API(crypto_sign_signature)(uint8_t *sig, size_t *siglen, const uint8_t *m, size_t mlen,
                               const uint8_t *ctx, size_t ctxlen, const uint8_t *sk) {
    ALIGNED uint8_t rnd[32];
    int result = -1;
    *siglen = 0;
    if (!randombytes(rnd, sizeof rnd))
        result = API(crypto_sign_signature_derand)(sig, siglen, m, mlen, ctx, ctxlen, sk, rnd);
    wipe(rnd, sizeof rnd);
    return result;
}

int API(crypto_sign)(uint8_t *sm, size_t *smlen, const uint8_t *m, size_t mlen, const uint8_t *ctx,
                     size_t ctxlen, const uint8_t *sk) {
    // Signing beside sm leaves an overlapping message or context as it was, should signing fail.
    ALIGNED uint8_t sig[sizeof(signature)];
    if (API(crypto_sign_signature)(sig, smlen, m, mlen, ctx, ctxlen, sk)) return -1;
    move_bytes(sm + sizeof sig, m, mlen);
    move_bytes(sm, sig, sizeof sig);
    *smlen += mlen;
    return 0;
}

// Verification (Algorithm 8), which handles only public data. The matrix is made a row at a time.

int API(crypto_sign_verify_internal)(const uint8_t *sig_bytes, const uint8_t *m, size_t mlen,
                                     const uint8_t *prefix, size_t prefixlen, const uint8_t *pk_bytes) {
    const signature *sig = (const signature *)sig_bytes;
    const public_key *pk = (const public_key *)pk_bytes;
    ALIGNED int32_t z_hat[L * N], row[L * N + OVERRUN], minus_c_hat[N], w[N];
    ALIGNED int16_t c[N];
    ALIGNED uint8_t digest[64], w1[32 * W1_BITS];
    keccak_sponge sponge;

    if (!hints_are_well_formed(sig)) return -1;
    for (int j = 0; j < L; j++) {
        unpack_z(z_hat + j * N, sig->z[j]);
        if (exceeds(z_hat + j * N, GAMMA1 - BETA)) return -1;
        mldsa_ntt(z_hat + j * N);
    }
    sample_challenge(c, &sponge, sig->commitment);
    transform_challenge(minus_c_hat, c, -1);

    shake256(digest, sizeof digest, pk_bytes, sizeof *pk);
    hash_message(digest, digest, prefix, prefixlen, m, mlen);
    shake256_init(&sponge);
    keccak_absorb(&sponge, digest, sizeof digest);
    for (uint32_t i = 0, hint = 0; i < K; i++) {
        expand_row(row, pk->rho, i);
        row_times_vector(w, row, z_hat);
        int32_t *t1_hat = row;
        unpack_t1(t1_hat, pk->t1[i]);
        mldsa_ntt(t1_hat);
        mldsa_pointwise_acc(w, t1_hat, minus_c_hat);
        mldsa_reduce32(w);
        mldsa_intt(w);
        decompose_and_pack(w1, w);
        for (; hint < sig->hint_ends[i]; hint++)
            use_hint(w1, sig->hint_positions[hint], w[sig->hint_positions[hint]]);
        keccak_absorb(&sponge, w1, sizeof w1);
    }
    keccak_finish(&sponge);
    keccak_squeeze(&sponge, digest, sizeof sig->commitment);

    uint32_t difference = 0;
    for (size_t i = 0; i < sizeof sig->commitment; i++) difference |= digest[i] ^ sig->commitment[i];
    return difference ? -1 : 0;
}

int API(crypto_sign_verify)(const uint8_t *sig, size_t siglen, const uint8_t *m, size_t mlen,
                            const uint8_t *ctx, size_t ctxlen, const uint8_t *pk) {
    uint8_t prefix[2 + MAX_CONTEXT];
    if (siglen != sizeof(signature) || ctxlen > MAX_CONTEXT) return -1;
    return API(crypto_sign_verify_internal)(sig, m, mlen, prefix, context_prefix(prefix, ctx, ctxlen), pk);
}

int API(crypto_sign_open)(uint8_t *m, size_t *mlen, const uint8_t *sm, size_t smlen, const uint8_t *ctx,
                          size_t ctxlen, const uint8_t *pk) {
    *mlen = 0;
    if (smlen < sizeof(signature)) return -1;
    const uint8_t *message = sm + sizeof(signature);
    const size_t size = smlen - sizeof(signature);
    if (API(crypto_sign_verify)(sm, sizeof(signature), message, size, ctx, ctxlen, pk)) return -1;
    move_bytes(m, message, size);
    *mlen = size;
    return 0;
}
