// ML-KEM Barrett reduction, to the range from 0 to q - 1
//
// void mlkem_reduce(int16_t a[256])
//
// Input:  |a[i]| <= 9q; a is 4-byte aligned.
// Output: a[i] mod q.
// Constant time.

#include "barrett.inc"

.macro set_up
    set_up_quotients 0
    movw    modulus, #-.Lq & 0xffff
.endm

// Only the bottom 16 bits of each remainder matter.
.macro remainders x
    quotients \x
    smlatb  tmp, tmp, modulus, \x
    smultb  spare, spare, modulus
    add     \x, \x, spare, lsl #16
    pkhbt   \x, tmp, \x
.endm

in_place mlkem_reduce, set_up, remainders
