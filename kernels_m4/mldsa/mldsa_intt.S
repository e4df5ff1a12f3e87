// ML-DSA inverse NTT: Montgomery arithmetic, layers merged 2+3+3
//
// void mldsa_intt(int32_t a[256])
//
// Replaces a by NTT^-1(a) * 2^32 modulo q = 8380417 (FIPS 204, Algorithm 42). The factor cancels the one
// that the products leave.
//
// Input:  |a[i]| <= q. Sums double with each layer, and 256q is just below 2^31.
// Output: |a[i]| < 0.75q, so a true result below q/4 in size is returned exactly.
// Constant time. Uses FP registers as storage, so the FPU must be on.

#include "transform.inc"

// Three layers over x0..x7, with the twiddles in s0..s6.
.macro three_layers
    vmov    w, s3
    inverse_butterfly x0, x1, w, low, tmp
    vmov    w, s4
    inverse_butterfly x2, x3, w, low, tmp
    vmov    w, s5
    inverse_butterfly x4, x5, w, low, tmp
    vmov    w, s6
    inverse_butterfly x6, x7, w, low, tmp

    vmov    w, s1
    inverse_butterfly x0, x2, w, low, tmp
    inverse_butterfly x1, x3, w, low, tmp
    vmov    w, s2
    inverse_butterfly x4, x6, w, low, tmp
    inverse_butterfly x5, x7, w, low, tmp

    vmov    w, s0
    inverse_butterfly x0, x4, w, low, tmp
    inverse_butterfly x1, x5, w, low, tmp
    inverse_butterfly x2, x6, w, low, tmp
    inverse_butterfly x3, x7, w, low, tmp
.endm

// The twiddle of the last layer includes the scaling, so only the sums need it, from s7.
.macro three_layers_and_scaling
    three_layers
    vmov    w, s7
    .irp x, x0, x1, x2, x3
        mul_montgomery \x, w, low, tmp
    .endr
.endm

// Two layers over x0..x3.
.macro two_layers
    inverse_butterfly x0, x1, w_left, low, tmp
    inverse_butterfly x2, x3, w_right, low, tmp
    inverse_butterfly x0, x2, w, low, tmp
    inverse_butterfly x1, x3, w, low, tmp
.endm

begin_function mldsa_intt
    push    {r4-r11, lr}
    load_modulus
    load_address table, mldsa_intt_twiddles
    mov     count, #32

    // Each pass transforms two groups of four coefficients.
.Llayers_8_and_7:
    on_four two_layers, 16, 12
    on_four two_layers, 0, 0, step=32
    add     table, table, #24
    subs    count, count, #1
    bne     .Llayers_8_and_7
    // |x| <= 4q

    vmov    saved_table, table
    vmov    limit, poly
    sub     poly, poly, #1024

    // Seen as 8 rows of 32 coefficients, each pass transforms one row.
.Llayers_6_to_4:
    next_twiddles s0-s6
    on_eight three_layers, 12, 16
    on_eight three_layers, 8, 16
    on_eight three_layers, 4, 16
    on_eight three_layers, 0, 16, step=128
    repeat  .Llayers_6_to_4
    // |x| <= 32q

    sub     poly, poly, #1024
    next_twiddles s0-s7
    set_limit 128

    // Each pass transforms two columns.
.Llayers_3_to_1:
    on_eight three_layers_and_scaling, 4, 128
    on_eight three_layers_and_scaling, 0, 128, step=8
    repeat  .Llayers_3_to_1
    // |x| <= 256q * q / 2^33 + q/2

    pop     {r4-r11, pc}
end_of mldsa_intt

begin_table mldsa_intt_twiddles
    merged_twiddles inverse_twiddle, 64, 64, 2
    merged_twiddles inverse_twiddle, 8, 8, 3
    inverse_twiddle 1, .Lscale
    .irp index, 2, 3, 4, 5, 6, 7
        inverse_twiddle \index
    .endr
    inverse_twiddle 0, .Lscale
end_of mldsa_intt_twiddles
