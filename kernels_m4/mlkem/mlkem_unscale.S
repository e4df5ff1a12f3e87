// ML-KEM removal of the factor that a product leaves, where no inverse NTT follows
//
// void mlkem_unscale(int16_t a[256])
//
// Multiplies each coefficient by -2^32 = 1976 modulo q = 3329.
//
// Input:  any; a is 4-byte aligned.
// Output: |a[i]| <= 1665.
// Constant time.

#include "elementwise.inc"

w       .req r3
modulus .req lr

.macro set_up
    set_twiddle .Lw, 0, 7, .Lroot, (.Lunscale*.Lunscale), .Lq
    load_constant w, (.Lw*.Lq_inverse)
    load_constant modulus, .Lmodulus
.endm

.macro unscale x
    mul_pair \x, \x, w, modulus, tmp
.endm

in_place mlkem_unscale, set_up, unscale
