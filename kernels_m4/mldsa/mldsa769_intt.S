// ML-DSA small inverse NTT modulo 769: Plantard arithmetic, layers merged 3+4
//
// void mldsa769_intt(int16_t a[256])
//
// Undoes mldsa769_ntt in place, and multiplies by -2^32, which cancels the factor that the product leaves.
//
// Input:  |a[i]| <= 7000; a is 4-byte aligned.
// Output: |a[i]| <= 385, so a true result below 384 in size is returned exactly.
// Constant time. Uses FP registers as storage, so the FPU must be on.

#include "modulo769.inc"
#include "../mlkem/invntt.inc"

inverse_ntt mldsa769_intt
