// ML-DSA inverse NTT for the M7: radix 4, with sums of products reduced once
// Variant of: mldsa_intt
//
// void mldsa_intt_radix4(int32_t a[256])
//
// Three results in four of the last pass are products, which absorb the scaling. Only 64 need one more.
//
// Input:  |a[i]| <= q. Sums grow fourfold with each pass, and 256q is just below 2^31.
// Output: |a[i]| < 0.75q.
// Constant time.

#include "radix4.inc"

.macro two_layers twiddles
    sub     tmp, x0, x1
    add     x0, x0, x1
    sub     x1, x2, x3
    add     x2, x2, x3
    two_products x3, tmp, x1, \twiddles, 2, 4
    two_products x1, x1, tmp, \twiddles, 3, 1
    ldr     w, [table, #\twiddles]
    inverse_butterfly x0, x2, w, low, tmp
.endm

.macro two_layers_and_scaling twiddles
    two_layers \twiddles
    ldr     w, [table, #20]
    mul_montgomery x0, w, low, tmp
.endm

begin_function mldsa_intt_radix4
    push    {r4-r11, lr}
    load_modulus
    load_address table, mldsa_intt_radix4_twiddles
    layers_7_and_8 two_layers
    layers_5_and_6 two_layers
    layers_3_and_4 two_layers
    layers_1_and_2 two_layers_and_scaling
    pop     {r4-r11, pc}
end_of mldsa_intt_radix4

begin_table mldsa_intt_radix4_twiddles
    .irp blocks, 64, 16, 4
        radix4_twiddles .Linverse_root, \blocks, \blocks
    .endr
    radix4_twiddles .Linverse_root, 1, 1, .Lscale
    inverse_twiddle 0, .Lscale
end_of mldsa_intt_radix4_twiddles
