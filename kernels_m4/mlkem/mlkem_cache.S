// ML-KEM twist of a polynomial, cached for the products that use it more than once
//
// void mlkem_cache(int16_t b[512])
//
// For the polynomial in b[0..255], sets b[256 + 2i] = b[2i] and b[257 + 2i] = b[2i + 1] * zeta (mod q),
// where residue i is taken modulo X^2 - zeta if i is even, or X^2 + zeta if it is odd.
//
// Input:  |b[i]| <= 9q; b is 4-byte aligned.
// Output: the products are at most 1665.
// Constant time.

#include "product.inc"

begin_function mlkem_cache
    push    {r4-r11, lr}
    mov     b_ptr, r0
    load_constant modulus, .Lmodulus
    load_address table, mlkem_cache_twiddles
    mov     count, #32

.Lfour_residues:
    .irp i, 0, 1, 2, 3
        load_operand \i, .Lfill
    .endr
    add     b_ptr, b_ptr, #16
    subs    count, count, #1
    bne     .Lfour_residues

    pop     {r4-r11, pc}
end_of mlkem_cache

zeta_table mlkem_cache, .Lfill
