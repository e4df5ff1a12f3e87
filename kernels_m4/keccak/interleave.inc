// Moves a lane between its two 32-bit halves and its even and odd bits.
//
// Number a bit of the lane by six binary digits, of which the first picks the word. Interleaving rotates
// those digits by one place. That takes five exchanges of the word digit with another, and an exchange
// works on both words at once: 18 instructions a lane, of which 10 use the shifter.

#include "../common.inc"

// Swaps the bits of `high` under `mask` with those of `low` that lie `distance` places further up.
.macro exchange low, high, distance, mask, tmp
    eor     \tmp, \high, \low, lsr #\distance
    and     \tmp, \tmp, #\mask
    eor     \high, \high, \tmp
    eor     \low, \low, \tmp, lsl #\distance
.endm

// The same for a distance of 16, into other registers.
.macro exchange_halves new_low, new_high, low, high
    pkhbt   \new_low, \low, \high, lsl #16
    pkhtb   \new_high, \high, \low, asr #16
.endm

// (even, odd) <- the lane (low, high). Clobbers: low.
.macro interleave even, odd, low, high
    exchange_halves \even, \odd, \low, \high
    exchange \even, \odd, 8, 0x00ff00ff, \low
    exchange \even, \odd, 4, 0x0f0f0f0f, \low
    exchange \even, \odd, 2, 0x33333333, \low
    exchange \even, \odd, 1, 0x55555555, \low
.endm

// (low, high) <- the lane (even, odd). Clobbers: even, odd.
.macro deinterleave low, high, even, odd
    exchange \even, \odd, 1, 0x55555555, \low
    exchange \even, \odd, 2, 0x33333333, \low
    exchange \even, \odd, 4, 0x0f0f0f0f, \low
    exchange \even, \odd, 8, 0x00ff00ff, \low
    exchange_halves \low, \high, \even, \odd
.endm

// Runs the macro `lane` as often as the register `count` says, which may be zero. One lane is a single
// chain of dependent instructions, so the loop holds two.
.macro for_each_lane lane, count
    lsrs    \count, \count, #1
    bcc     .Leven_count
    \lane
.Leven_count:
    cmp     \count, #0
    beq     .Ldone
.Ltwo_lanes:
    \lane
    \lane
    subs    \count, \count, #1
    bne     .Ltwo_lanes
.Ldone:
.endm
