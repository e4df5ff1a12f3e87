// ML-KEM Barrett reduction with three multiplies a pair, for the M7's one multiplier
//
// Variant of: mlkem_reduce
//
// void mlkem_reduce_packed(int16_t a[256])
//
// Adding 9q to a pair makes both coefficients and both quotients non-negative. Nothing then borrows from
// the top half, and one 32-bit multiply serves for both remainders.
//
// Input:  |a[i]| <= 9q; a is 4-byte aligned.
// Output: a[i] mod q.
// Constant time.

#include "barrett.inc"

lift .req r8

.macro set_up
    set_up_quotients 9
    movw    modulus, #.Lq
    load_constant lift, (9*.Lq*0x10001)
.endm

.macro remainders x
    quotients \x
    pkhtb   tmp, spare, tmp, asr #16
    uadd16  \x, \x, lift
    mls     \x, tmp, modulus, \x
.endm

in_place mlkem_reduce_packed, set_up, remainders
