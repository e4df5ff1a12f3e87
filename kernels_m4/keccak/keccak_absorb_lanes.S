// Keccak absorb: bit-interleaves whole lanes and adds them to the state
//
// void keccak_absorb_lanes(uint32_t state[2 * lanes], const uint8_t in[8 * lanes], size_t lanes)
//
// For each i below `lanes`, XORs the even bits of the little-endian lane at in + 8i into state[2i], and
// its odd bits into state[2i + 1]. `state` may point at any lane of a state; `in` may have any alignment.
//
// Time depends only on `lanes` and the alignment.

#include "interleave.inc"

state .req r0
in    .req r1
lanes .req r2
low   .req r3
high  .req r4
even  .req r12
odd   .req lr

.macro absorb_lane
    ldr     high, [in, #4]
    ldr     low, [in], #8
    interleave even, odd, low, high
    ldr     low, [state]
    ldr     high, [state, #4]
    eor     low, low, even
    eor     high, high, odd
    str     high, [state, #4]
    str     low, [state], #8
.endm

begin_function keccak_absorb_lanes
    push    {r4, lr}
    for_each_lane absorb_lane, lanes
    pop     {r4, pc}
end_of keccak_absorb_lanes
