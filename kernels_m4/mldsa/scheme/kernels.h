// The kernels that ML-DSA calls. The top comment of each one's source gives its ranges.

#include <stdint.h>

void mldsa_ntt(int32_t a[256]);
void mldsa_intt(int32_t a[256]);
void mldsa_pointwise(int32_t r[256], const int32_t a[256], const int32_t b[256]);
void mldsa_pointwise_acc(int32_t r[256], const int32_t a[256], const int32_t b[256]);
void mldsa_dot4(int32_t r[256], const int32_t a[4 * 256], const int32_t b[4 * 256]);
void mldsa_dot5(int32_t r[256], const int32_t a[5 * 256], const int32_t b[5 * 256]);
void mldsa_dot7(int32_t r[256], const int32_t a[7 * 256], const int32_t b[7 * 256]);
void mldsa_reduce32(int32_t a[256]);
void mldsa_caddq(int32_t a[256]);

void mldsa769_ntt(int16_t a[256]);
void mldsa769_intt(int16_t a[256]);
void mldsa769_pointmul(int16_t r[256], const int16_t a[256]);
void mldsa769_asymmetric_mul(int16_t r[256], const int16_t a[256], const int16_t b[256],
                             const int16_t twisted[256]);

uint32_t mldsa_uniform(int32_t *r, const uint8_t *in, uint32_t groups);
void mldsa_unpack18(int32_t r[256], const uint8_t in[576]);
void mldsa_unpack20(int32_t r[256], const uint8_t in[640]);
void mldsa_decompose4(uint8_t out[128], int32_t w[256]);
void mldsa_decompose6(uint8_t out[192], int32_t w[256]);
uint32_t mldsa_add_check(int32_t r[256], const int16_t a[256], int32_t low, int32_t high);
