// ML-DSA small NTT modulo 769, for products with the challenge: Plantard arithmetic, layers merged 4+3
//
// void mldsa769_ntt(int16_t a[256])
//
// Replaces (a[2i], a[2i + 1]) by a modulo X^2 - 7^(2 * BitRev7(i) + 1) and 769. The results are not reduced.
//
// Input:  |a[i]| <= B, for any B up to 12000; a is 4-byte aligned.
// Output: |a[i]| <= B + 7 * 385, which is below 15000.
// Constant time. Uses FP registers as storage, so the FPU must be on.

#include "modulo769.inc"
#include "../mlkem/ntt.inc"

forward_ntt mldsa769_ntt
