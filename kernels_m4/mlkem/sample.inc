// The rejection step of SampleNTT (FIPS 203, Algorithm 7), without a branch.
//
// One candidate in five is rejected, at random, and a mispredicted branch costs the M7 eight cycles. So
// every candidate is stored, and only an accepted one moves the index on. The M7 needs an address early, so
// candidates and indices alternate between two registers each, and a store trails its comparison.

#include "../common.inc"

first_word  .req r4
second_word .req r5
candidate0  .req r6
candidate1  .req r7
largest     .req r8     // q - 1
index0      .req r12
index1      .req r9
groups_left .req lr
accepted    .req index0

// Finishes with candidate `old`, whose comparison is in the carry flag, and compares candidate `new`.
.macro hand_over out, old, new
    adc     index\new, index\old, #0
    cmp     largest, candidate\new
    strh    candidate\old, [\out, index\old, lsl #1]
.endm

// candidate <- the top `bits` bits of `word`, continued in `next`.
.macro straddle candidate, word, next, bits
    lsr     \candidate, \word, #32 - \bits
    bfi     \candidate, \next, #\bits, #12 - \bits
.endm

// Reads `size` bytes, a multiple of 12, and leaves `accepted` coefficients at `out`. It may also write to the
// entry after them, but never beyond entry size * 2/3 - 1.
.macro sample out, stream, size
    mov     largest, #3328
    mov     accepted, #0
    mov     groups_left, #\size / 12
.Leight_candidates:
    ldr     first_word, [\stream], #12
    ldr     second_word, [\stream, #-8]
    ubfx    candidate0, first_word, #0, #12
    cmp     largest, candidate0
    ubfx    candidate1, first_word, #12, #12
    hand_over \out, 0, 1
    straddle candidate0, first_word, second_word, 8
    hand_over \out, 1, 0
    ldr     first_word, [\stream, #-4]
    ubfx    candidate1, second_word, #4, #12
    hand_over \out, 0, 1
    ubfx    candidate0, second_word, #16, #12
    hand_over \out, 1, 0
    straddle candidate1, second_word, first_word, 4
    hand_over \out, 0, 1
    ubfx    candidate0, first_word, #8, #12
    hand_over \out, 1, 0
    lsr     candidate1, first_word, #20
    hand_over \out, 0, 1
    adc     index0, index1, #0
    strh    candidate1, [\out, index1, lsl #1]
    subs    groups_left, groups_left, #1
    bne     .Leight_candidates
.endm
