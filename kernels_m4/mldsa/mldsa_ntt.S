// ML-DSA forward NTT: Montgomery arithmetic, layers merged 3+3+2
//
// void mldsa_ntt(int32_t a[256])
//
// Replaces a by NTT(a) of FIPS 204, Algorithm 41, modulo q = 8380417: the standard's order on both
// sides, and no scaling factor. The results are not reduced.
//
// Input:  |a[i]| <= B, for any B up to 10q.
// Output: |a[i]| < B + 8 * 0.52q, which is below 15q.
// Constant time. Uses FP registers as storage, so the FPU must be on.

#include "transform.inc"

// Three layers over x0..x7, with the twiddles in s0..s6.
.macro three_layers
    vmov    w, s0
    butterfly x0, x4, w, low, tmp
    butterfly x1, x5, w, low, tmp
    butterfly x2, x6, w, low, tmp
    butterfly x3, x7, w, low, tmp

    vmov    w, s1
    butterfly x0, x2, w, low, tmp
    butterfly x1, x3, w, low, tmp
    vmov    w, s2
    butterfly x4, x6, w, low, tmp
    butterfly x5, x7, w, low, tmp

    vmov    w, s3
    butterfly x0, x1, w, low, tmp
    vmov    w, s4
    butterfly x2, x3, w, low, tmp
    vmov    w, s5
    butterfly x4, x5, w, low, tmp
    vmov    w, s6
    butterfly x6, x7, w, low, tmp
.endm

// Two layers over x0..x3.
.macro two_layers
    butterfly x0, x2, w, low, tmp
    butterfly x1, x3, w, low, tmp
    butterfly x0, x1, w_left, low, tmp
    butterfly x2, x3, w_right, low, tmp
.endm

begin_function mldsa_ntt
    push    {r4-r11, lr}
    load_modulus
    load_address tmp, mldsa_ntt_twiddles
    vldm    tmp!, {s0-s6}
    vmov    saved_table, tmp
    set_limit 128

    // Seen as 8 rows of 32 coefficients, each pass transforms two columns.
.Llayers_1_to_3:
    on_eight three_layers, 4, 128
    on_eight three_layers, 0, 128, step=8
    repeat  .Llayers_1_to_3
    // |x| < B + 3 * 0.52q

    sub     poly, poly, #128
    set_limit 1024

    // Each pass transforms one row.
.Llayers_4_to_6:
    next_twiddles s0-s6
    on_eight three_layers, 12, 16
    on_eight three_layers, 8, 16
    on_eight three_layers, 4, 16
    on_eight three_layers, 0, 16, step=128
    repeat  .Llayers_4_to_6
    // |x| < B + 6 * 0.52q

    sub     poly, poly, #1024
    load_address table, mldsa_ntt_last_twiddles
    mov     count, #32

    // Each pass transforms two groups of four coefficients.
.Llayers_7_and_8:
    on_four two_layers, 16, 12
    on_four two_layers, 0, 0, step=32
    add     table, table, #24
    subs    count, count, #1
    bne     .Llayers_7_and_8
    // |x| < B + 8 * 0.52q

    pop     {r4-r11, pc}
end_of mldsa_ntt

begin_table mldsa_ntt_twiddles
    merged_twiddles twiddle, 1, 1, 3
    merged_twiddles twiddle, 8, 8, 3
end_of mldsa_ntt_twiddles

begin_table mldsa_ntt_last_twiddles
    merged_twiddles twiddle, 64, 64, 2
end_of mldsa_ntt_last_twiddles
