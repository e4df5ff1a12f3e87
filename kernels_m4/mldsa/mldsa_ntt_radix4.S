// ML-DSA forward NTT for the M7: radix 4, with sums of products reduced once
// Variant of: mldsa_ntt
//
// void mldsa_ntt_radix4(int32_t a[256])
//
// Input:  |a[i]| <= B, for any B up to 10q.
// Output: |a[i]| < B + 4 * 1.04q, which is below 15q.
// Constant time.

#include "radix4.inc"

.macro two_layers twiddles
    ldr     w, [table, #\twiddles]
    butterfly x0, x2, w, low, tmp
    two_products tmp, x1, x3, \twiddles, 1, 2
    two_products x3, x3, x1, \twiddles, 4, 3
    sub     x1, x0, tmp
    add     x0, x0, tmp
    add     x2, x2, x3
    sub     x3, x2, x3, lsl #1
.endm

begin_function mldsa_ntt_radix4
    push    {r4-r11, lr}
    load_modulus
    load_address table, mldsa_ntt_radix4_twiddles
    layers_1_and_2 two_layers
    layers_3_and_4 two_layers
    layers_5_and_6 two_layers
    layers_7_and_8 two_layers
    pop     {r4-r11, pc}
end_of mldsa_ntt_radix4

begin_table mldsa_ntt_radix4_twiddles
    .irp blocks, 1, 4, 16, 64
        radix4_twiddles .Lroot, \blocks, \blocks
    .endr
end_of mldsa_ntt_radix4_twiddles
