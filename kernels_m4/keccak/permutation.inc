// The loop around the rounds. Set the style that round.inc asks for before including this file.

#include "round.inc"

// Defines the function `name`, which applies the last `rounds` rounds: a multiple of four.
.macro permutation name, rounds
begin_function \name
    push    {r4-r11, lr}
    sub     sp, sp, #.Lframe_size
    load_address tmp, \name\()_round_constants
    add     spare, tmp, #8 * \rounds
    str     tmp, [sp, #.Lconstants]
    str     spare, [sp, #.Lconstants_end]

    for_each_word start_at_home
    .irp x, 0, 1, 2, 3, 4
        ldr     even\x, [state, #8 * (\x + 5 * 4)]
    .endr

.Lpass:
    round   0
    .if .Lin_place
        round   1
        round   2
        round   3, last=1
    .else
        round   1, last=1
    .endif
    for_each_word check_at_home

    ldr     tmp, [sp, #.Lconstants]
    ldr     spare, [sp, #.Lconstants_end]
    add     tmp, tmp, #8 * (.Lround + 1)
    str     tmp, [sp, #.Lconstants]
    cmp     tmp, spare
    bne     .Lpass

    .if !.Lin_place
        wipe_copy
    .endif
    add     sp, sp, #.Lframe_size
    pop     {r4-r11, pc}
end_of \name

begin_table \name\()_round_constants
    round_constants \rounds
end_of \name\()_round_constants
.endm

// The copy is a whole state, from which the input could be computed.
.macro wipe_copy
    mov     tmp, #0
    .set .Loffset, .Lcopy
    .rept 25
        strd    tmp, tmp, [sp, #.Loffset]
        .set .Loffset, .Loffset + 8
    .endr
.endm
