// Keccak squeeze: copies whole lanes out of the state, undoing the bit interleaving
//
// void keccak_squeeze_lanes(uint8_t out[8 * lanes], const uint32_t state[2 * lanes], size_t lanes)
//
// For each i below `lanes`, writes the lane whose even bits are state[2i] and whose odd bits are
// state[2i + 1] to out + 8i, little-endian. `state` may point at any lane of a state; `out` may have any
// alignment.
//
// Time depends only on `lanes` and the alignment.

#include "interleave.inc"

out   .req r0
state .req r1
lanes .req r2
low   .req r3
high  .req r4
even  .req r12
odd   .req lr

.macro squeeze_lane
    ldr     odd, [state, #4]
    ldr     even, [state], #8
    deinterleave low, high, even, odd
    str     high, [out, #4]
    str     low, [out], #8
.endm

begin_function keccak_squeeze_lanes
    push    {r4, lr}
    for_each_lane squeeze_lane, lanes
    pop     {r4, pc}
end_of keccak_squeeze_lanes
