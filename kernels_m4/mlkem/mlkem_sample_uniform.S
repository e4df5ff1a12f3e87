// ML-KEM rejection sampling of one SHAKE128 block, without branches
//
// size_t mlkem_sample_uniform(int16_t r[112], const uint8_t block[168])
//
// Writes those of the block's 112 twelve-bit values that are below q = 3329 to r, in order, and returns how
// many there are (FIPS 203, Algorithm 7). The entry after them may be overwritten.
//
// Addresses depend on the block, which ML-KEM derives from the public key alone.

#include "sample.inc"

begin_function mlkem_sample_uniform
    push    {r4-r9, lr}
    sample  r0, r1, 168
    mov     r0, accepted
    pop     {r4-r9, pc}
end_of mlkem_sample_uniform
