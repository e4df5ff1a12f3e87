// ML-KEM matrix sampling and product, reduced
//
// size_t mlkem_matacc(int16_t r[256], const uint8_t stream[504], const int16_t b[256])
//
// r = MultiplyNTTs(SampleNTT(stream), b) * -2^-32 (mod q), with |r[i]| <= 1664. It returns the number of
// accepted candidates, and does nothing else if that is under 256 (see matacc.inc).
//
// Input:  |b[i]| <= 9q. Polynomials are 4-byte aligned.
// Time and addresses depend only on the stream, which is public.

#include "matacc.inc"

matacc mlkem_matacc, .Lcompute, .Lset
