// The kernels that ML-KEM calls. The top comment of each one's source gives its ranges.

#ifndef CYCLEFARM_MLKEM_KERNELS_H
#define CYCLEFARM_MLKEM_KERNELS_H

#include <stddef.h>
#include <stdint.h>

void mlkem_ntt(int16_t a[256]);
void mlkem_invntt(int16_t a[256]);
void mlkem_reduce(int16_t a[256]);
void mlkem_unscale(int16_t a[256]);
void mlkem_add(int16_t r[256], const int16_t a[256], const int16_t b[256]);
void mlkem_sub(int16_t r[256], const int16_t a[256], const int16_t b[256]);

void mlkem_cache(int16_t b[512]);
void mlkem_basemul_16_32(int32_t r[256], const int16_t a[256], const int16_t b[512]);
void mlkem_basemul_32_32(int32_t r[256], const int16_t a[256], const int16_t b[512]);
void mlkem_basemul_32_16(int16_t r[256], const int16_t a[256], const int16_t b[512], const int32_t sum[256]);
void mlkem_frombytes_mul_16_32(int32_t r[256], const uint8_t a[384], const int16_t b[256]);
void mlkem_frombytes_mul_32_32(int32_t r[256], const uint8_t a[384], const int16_t b[256]);
void mlkem_frombytes_mul_32_16(int16_t r[256], const uint8_t a[384], const int16_t b[256],
                               const int32_t sum[256]);

size_t mlkem_sample_uniform(int16_t r[112], const uint8_t block[168]);
void mlkem_noise2(int16_t r[256], const uint8_t bytes[128]);
void mlkem_noise3(int16_t r[256], const uint8_t bytes[192]);

void mlkem_encode(uint8_t out[384], const int16_t a[256]);
void mlkem_compress10(uint8_t out[320], const int16_t a[256]);
void mlkem_compress11(uint8_t out[352], const int16_t a[256]);
void mlkem_decompress10(int16_t r[256], const uint8_t in[320]);
void mlkem_decompress11(int16_t r[256], const uint8_t in[352]);

#endif
