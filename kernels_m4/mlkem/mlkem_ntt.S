// ML-KEM forward NTT: Plantard arithmetic, layers merged 4+3
//
// void mlkem_ntt(int16_t a[256])
//
// Replaces a by NTT(a) of FIPS 203, Algorithm 9, modulo q = 3329: the standard's order on both sides,
// and no scaling factor. The results are not reduced.
//
// Input:  |a[i]| <= B, for any B up to 5q; a is 4-byte aligned.
// Output: |a[i]| <= B + 7 * 1665, which is below 9q (and below 4.51q for B = q).
// Constant time. Uses FP registers as storage, so the FPU must be on.

#include "ntt.inc"

forward_ntt mlkem_ntt
