/* Ten small loops as people write them. The compiler is the only one to have tuned them. */
#include <stdint.h>

static inline uint32_t rotate(uint32_t word, int by) { return word << by | word >> (32 - by); }

int64_t dot_q15(const int16_t *restrict a, const int16_t *restrict b, int n)
{
    int64_t sum = 0;
    for (int i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}

void scale_add_q31(int32_t *restrict y, const int32_t *restrict x, int32_t gain, int n)
{
    for (int i = 0; i < n; i++)
        y[i] += (int32_t)((int64_t)x[i] * gain >> 31);
}

void complex_multiply_q15(int16_t *restrict r, const int16_t *restrict a, const int16_t *restrict b, int n)
{
    for (int i = 0; i < n; i++) {
        r[2 * i] = (a[2 * i] * b[2 * i] - a[2 * i + 1] * b[2 * i + 1]) >> 15;
        r[2 * i + 1] = (a[2 * i] * b[2 * i + 1] + a[2 * i + 1] * b[2 * i]) >> 15;
    }
}

void fir4_f32(float *restrict y, const float *restrict x, const float *restrict taps, int n)
{
    for (int i = 0; i < n; i++)
        y[i] = x[i] * taps[0] + x[i + 1] * taps[1] + x[i + 2] * taps[2] + x[i + 3] * taps[3];
}

uint32_t bignum_multiply_add(uint32_t *restrict r, const uint32_t *restrict a, uint32_t b, int n)
{
    uint32_t carry = 0;
    for (int i = 0; i < n; i++) {
        uint64_t total = (uint64_t)a[i] * b + r[i] + carry;
        r[i] = (uint32_t)total;
        carry = total >> 32;
    }
    return carry;
}

uint32_t bignum_add(uint32_t *restrict r, const uint32_t *restrict a, const uint32_t *restrict b, int n)
{
    uint32_t carry = 0;
    for (int i = 0; i < n; i++) {
        uint64_t total = (uint64_t)a[i] + b[i] + carry;
        r[i] = (uint32_t)total;
        carry = total >> 32;
    }
    return carry;
}

void montgomery_multiply(int32_t *restrict r, const int32_t *restrict a, const int32_t *restrict b)
{
    for (int i = 0; i < 256; i++) {
        int64_t product = (int64_t)a[i] * b[i];
        int32_t quotient = (int32_t)((uint32_t)product * 58728449u);
        r[i] = (product - (int64_t)quotient * 8380417) >> 32;
    }
}

/* ChaCha's quarter round, down the columns of four rows of sixteen words. */
void quarter_rounds(uint32_t *restrict rows)
{
    for (int i = 0; i < 16; i++) {
        uint32_t a = rows[i], b = rows[i + 16], c = rows[i + 32], d = rows[i + 48];
        a += b, d = rotate(d ^ a, 16);
        c += d, b = rotate(b ^ c, 12);
        a += b, d = rotate(d ^ a, 8);
        c += d, b = rotate(b ^ c, 7);
        rows[i] = a, rows[i + 16] = b, rows[i + 32] = c, rows[i + 48] = d;
    }
}

void sha256_schedule(uint32_t *restrict w)
{
    for (int i = 16; i < 64; i++) {
        uint32_t low = rotate(w[i - 15], 25) ^ rotate(w[i - 15], 14) ^ w[i - 15] >> 3;
        uint32_t high = rotate(w[i - 2], 15) ^ rotate(w[i - 2], 13) ^ w[i - 2] >> 10;
        w[i] = w[i - 16] + low + w[i - 7] + high;
    }
}

void substitute_and_mask(uint8_t *restrict out, const uint8_t *restrict in, const uint8_t *restrict box,
                         const uint8_t *restrict key, int n)
{
    for (int i = 0; i < n; i++)
        out[i] = box[in[i]] ^ key[i];
}
