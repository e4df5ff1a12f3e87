// ML-KEM matrix sampling and product, caching b's twist, starting 32-bit sums
//
// size_t mlkem_matacc_cache_16_32(int32_t r[256], const uint8_t stream[504], int16_t b[512])
//
// r = MultiplyNTTs(SampleNTT(stream), b) (mod q), with |r[i]| <= P. It fills b[256..511] as mlkem_cache does.
// P = 2 * 4095 * 9q bounds one product. It returns the number of accepted candidates, and does nothing else
// if that is under 256 (see matacc.inc).
//
// Input:  |b[i]| <= 9q. Polynomials are 4-byte aligned.
// Time and addresses depend only on the stream, which is public.

#include "matacc.inc"

matacc mlkem_matacc_cache_16_32, .Lfill, .L16_32
