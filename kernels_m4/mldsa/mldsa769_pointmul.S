// ML-DSA preparation of a factor for asymmetric products modulo 769: Plantard arithmetic
//
// void mldsa769_pointmul(int16_t r[256], const int16_t a[256])
//
// r[2i] = a[2i], and r[2i + 1] = a[2i + 1] * 7^(2 * BitRev7(i) + 1) modulo 769.
//
// Input:  |a[i]| <= 15000. Both are 4-byte aligned.
// Output: |r[2i + 1]| <= 385.
// Constant time.

#include "modulo769.inc"
#include "../mlkem/plantard.inc"
#include "small_products.inc"

modulus .req lr

.macro twist a
    mul_twiddle odd, \a, t, gamma, modulus
    pkhbt   \a, \a, odd
.endm

.macro twist_both
    twist   a_first
    rsb     gamma, gamma, #0
    twist   a_second
.endm

begin_function mldsa769_pointmul
    push    {r4-r7, lr}
    load_constant modulus, .Lmodulus
    pointmul_loop mldsa769_pointmul_twiddles, twist_both
    pop     {r4-r7, pc}
end_of mldsa769_pointmul

begin_table mldsa769_pointmul_twiddles
    merged_twiddles twiddle, 64, 64, 1
end_of mldsa769_pointmul_twiddles
