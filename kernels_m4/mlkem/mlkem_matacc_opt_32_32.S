// ML-KEM matrix sampling and product, from b's cached twist, added to 32-bit sums
//
// size_t mlkem_matacc_opt_32_32(int32_t r[256], const uint8_t stream[504], const int16_t b[512])
//
// r += MultiplyNTTs(SampleNTT(stream), b) (mod q), which adds at most P to |r[i]|. b[256..511] is as
// mlkem_cache leaves it. P = 2 * 4095 * 9q bounds one product. It returns the number of accepted candidates,
// and does nothing else if that is under 256 (see matacc.inc).
//
// Input:  |b[i]| <= 9q, |r[i]| <= 7P. Polynomials are 4-byte aligned.
// Time and addresses depend only on the stream, which is public.

#include "matacc.inc"

matacc mlkem_matacc_opt_32_32, .Lcached, .L32_32
