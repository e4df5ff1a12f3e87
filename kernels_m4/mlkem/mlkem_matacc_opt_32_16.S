// ML-KEM matrix sampling and product, from b's cached twist, ending 32-bit sums
//
// size_t mlkem_matacc_opt_32_16(int16_t r[256], const uint8_t stream[504], const int16_t b[512],
//     const int32_t sum[256])
//
// r = (sum + MultiplyNTTs(SampleNTT(stream), b)) * -2^-32 (mod q), with |r[i]| <= 1664. b[256..511] is as
// mlkem_cache leaves it. P = 2 * 4095 * 9q bounds one product. It returns the number of accepted candidates,
// and does nothing else if that is under 256 (see matacc.inc).
//
// Input:  |b[i]| <= 9q, |sum[i]| <= 7P. Polynomials are 4-byte aligned.
// Time and addresses depend only on the stream, which is public. Uses an FP register, so the FPU must be on.

#include "matacc.inc"

matacc mlkem_matacc_opt_32_16, .Lcached, .L32_16
