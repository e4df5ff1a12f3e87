// ML-KEM matrix sampling and product, caching b's twist, ending 32-bit sums
//
// size_t mlkem_matacc_cache_32_16(int16_t r[256], const uint8_t stream[504], int16_t b[512],
//     const int32_t sum[256])
//
// r = (sum + MultiplyNTTs(SampleNTT(stream), b)) * -2^-32 (mod q), with |r[i]| <= 1664. It fills b[256..511]
// as mlkem_cache does. P = 2 * 4095 * 9q bounds one product. It returns the number of accepted candidates,
// and does nothing else if that is under 256 (see matacc.inc).
//
// Input:  |b[i]| <= 9q, |sum[i]| <= 7P. Polynomials are 4-byte aligned.
// Time and addresses depend only on the stream, which is public. Uses an FP register, so the FPU must be on.

#include "matacc.inc"

matacc mlkem_matacc_cache_32_16, .Lfill, .L32_16
