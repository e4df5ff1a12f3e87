// ML-DSA conditional addition of q
//
// void mldsa_caddq(int32_t a[256])
//
// Adds q = 8380417 to each negative coefficient.
//
// Input:  -q <= a[i] < q.
// Output: 0 <= a[i] < q.
// Constant time.

#include "each.inc"

.macro add_q_if_negative x
    and     tmp, q, \x, asr #31
    add     \x, \x, tmp
.endm

each_coefficient mldsa_caddq, add_q_if_negative
