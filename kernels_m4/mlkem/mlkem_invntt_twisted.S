// ML-KEM inverse NTT: a cyclic transform and a twist, with fewer products for the M7's one multiplier
//
// Variant of: mlkem_invntt
//
// void mlkem_invntt_twisted(int16_t a[256])
//
// Takes 480 products of pairs, where mlkem_invntt takes 560, for a table twice the size.
//
// Input:  |a[i]| <= q; a is 4-byte aligned.
// Output: |a[i]| <= 1665.
// Constant time. Uses FP registers as storage, so the FPU must be on.

#include "invntt.inc"

inverse_ntt mlkem_invntt_twisted
