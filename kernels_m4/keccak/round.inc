// One round of Keccak-p[1600] on a bit-interleaved state, in the style that the including file sets:
//
//     .Llazy          1 to defer rho's rotations to the barrel shifter, 0 to spend an instruction on each
//     .Lin_place      1 to overwrite the state, 0 to alternate between it and a copy in the frame
//     .Lgroup_loads   1 to keep loads together, as suits the M4, 0 to put logic between them for the M7
//
// A word is named by three digits x, y, h: lane (x, y), half h (0 for its even bits, 1 for its odd bits).
// Pi costs no instruction, and rho need not. Instead the assembler keeps two facts about each word:
//
//     .Lslot<x><y><h>   its byte offset in the state, or from 200 on in the copy. In place, results
//                       overwrite the words they were made from, in a pattern that brings every word
//                       home after four rounds.
//     .Llag<x><y><h>    how far it has yet to be rotated left. An instruction that meets two lags makes
//                       up the difference in the barrel shifter.

#include "../common.inc"

state    .req r0
b0       .req r1    // One half of a plane, between theta and chi.
b1       .req r2
b2       .req r3
b3       .req r4
b4       .req r5
tmp      .req r6
spare    .req r7
dx0_even .req r8    // Theta's D[x]. Both halves of D[0] stay in registers. Of each
dx0_odd  .req r9    // other column one half does, and the stack holds the rest.
dx1      .req r10
dx2      .req r11
dx3      .req r12
dx4      .req lr

// Column parities. A round starts with the even words of plane 4 in even0..even4, where the last left them.
// They share registers with D in such a way that `theta_effect` overwrites each at its last use.
even0    .req dx1
even1    .req dx0_odd
even2    .req dx4
even3    .req dx2
even4    .req dx3
odd0     .req b0
odd1     .req b1
odd2     .req b2
odd3     .req b3
odd4     .req b4

// The stack frame. Half h of D[x] is at 8 * x + 4 * h, for x from 1 to 4.
.equ .Lconstants,     0     // address of the round constants of the next pass
.equ .Lconstants_end, 4
.equ .Lcopy,          40
.equ .Lframe_size,    44 + 200 * (1 - .Lin_place)

// FIPS 202, Table 2, modulo 64.
.macro rho_offsets y, x0, x1, x2, x3, x4
    .equ .Lrho0\y, \x0
    .equ .Lrho1\y, \x1
    .equ .Lrho2\y, \x2
    .equ .Lrho3\y, \x3
    .equ .Lrho4\y, \x4
.endm
rho_offsets 0,  0,  1, 62, 28, 27
rho_offsets 1, 36, 44,  6, 55, 20
rho_offsets 2,  3, 10, 43, 25, 39
rho_offsets 3, 41, 45, 15, 21,  8
rho_offsets 4, 18,  2, 61, 56, 14

// Emits the last `count` round constants, even word first, from the LFSR of FIPS 202, Algorithm 5.
// Its seven bits a round go to positions 2^j - 1 of the lane, of which only the first is even.
.macro round_constants count
    .set .Llfsr, 1
    .rept 7 * (24 - \count)
        step_lfsr
    .endr
    .rept \count
        .word .Llfsr & 1
        step_lfsr
        .set .Lodd, 0
        .irp position, 1, 3, 7, 15, 31, 63
            .set .Lodd, .Lodd | ((.Llfsr & 1) << (\position / 2))
            step_lfsr
        .endr
        .word .Lodd
    .endr
.endm

.macro step_lfsr
    .set .Llfsr, (.Llfsr << 1) ^ ((.Llfsr >> 7) * 0x171)
.endm

// ---- Bookkeeping: these emit nothing.

.macro for_each_word action
    .irp x, 0, 1, 2, 3, 4
        .irp y, 0, 1, 2, 3, 4
            \action \x, \y, 0
            \action \x, \y, 1
        .endr
    .endr
.endm

.macro start_at_home x, y, h
    .set .Lslot\x\y\h, 8 * (\x + 5 * \y) + 4 * \h
    .set .Llag\x\y\h, 0
.endm

.macro check_at_home x, y, h
    .if (.Lslot\x\y\h != 8 * (\x + 5 * \y) + 4 * \h) || .Llag\x\y\h
        .error "a word of the state is out of place, or still to be rotated"
    .endif
.endm

.macro enter_next_round x, y, h
    .set .Lslot\x\y\h, .Lnext_slot\x\y\h
    .set .Llag\x\y\h, .Lnext_lag\x\y\h
.endm

// ---- Operands

// Applies `access` (ldr or str) to a slot.
.macro on_slot access, register, slot
    .if \slot < 200
        \access \register, [state, #\slot]
    .else
        \access \register, [sp, #.Lcopy + \slot - 200]
    .endif
.endm

// out <- first OP second, for operands with the given lags. The result has the lag of the first.
.macro lazy op, out, first, first_lag, second, second_lag
    .set .Lrotation, ((\first_lag) - (\second_lag)) & 31
    .if .Lrotation
        \op     \out, \first, \second, ror #.Lrotation
    .else
        \op     \out, \first, \second
    .endif
.endm

// ---- Theta

// sum <- half h of C[x]. If h is 0, sum holds the word of plane 4 already.
// Clobbers: t0..t3. With no t3, the last load waits for t0.
.macro parity sum, x, h, t0, t1, t2, t3
    .set .Llag_c\x\h, .Llag\x\()4\h
    .if \h
        on_slot ldr, \sum, .Lslot\x\()4\h
    .endif
    on_slot ldr, \t0, .Lslot\x\()0\h
    on_slot ldr, \t1, .Lslot\x\()1\h
    .if .Lgroup_loads
        on_slot ldr, \t2, .Lslot\x\()2\h
        .ifnb \t3
            on_slot ldr, \t3, .Lslot\x\()3\h
        .endif
    .endif
    lazy eor, \sum, \sum, .Llag_c\x\h, \t0, .Llag\x\()0\h
    .if !.Lgroup_loads
        on_slot ldr, \t2, .Lslot\x\()2\h
    .endif
    lazy eor, \sum, \sum, .Llag_c\x\h, \t1, .Llag\x\()1\h
    .ifb \t3
        finish_parity \sum, \x, \h, \t2, \t0, loaded=0
    .else
        finish_parity \sum, \x, \h, \t2, \t3, loaded=.Lgroup_loads
    .endif
.endm

.macro finish_parity sum, x, h, third, fourth, loaded
    .if !\loaded
        on_slot ldr, \fourth, .Lslot\x\()3\h
    .endif
    lazy eor, \sum, \sum, .Llag_c\x\h, \third, .Llag\x\()2\h
    lazy eor, \sum, \sum, .Llag_c\x\h, \fourth, .Llag\x\()3\h
.endm

// out <- half h of D[x] = C[left] ^ (C[right] <<< 1). The rotation swaps the halves and moves one of them.
.macro effect out, x, h, left, right
    .set .Llag_d\x\h, .Llag_c\left\h
    .if \h
        lazy eor, \out, odd\left, .Llag_c\left\()1, even\right, .Llag_c\right\()0
    .else
        lazy eor, \out, even\left, .Llag_c\left\()0, odd\right, (.Llag_c\right\()1+1)
    .endif
    .set .Lhalf_in_dx\x, \h
.endm

.macro saved_effect out, x, h, left, right
    effect  \out, \x, \h, \left, \right
    str     \out, [sp, #8 * \x + 4 * \h]
.endm

// Computes all of D. The halves that the first half-plane needs come last, and stay in registers.
.macro theta_effect
    .irp x, 0, 1, 2, 3, 4
        parity  even\x, \x, 0, b0, b1, b2, b3
    .endr
    .irp x, 0, 1, 2, 3
        parity  odd\x, \x, 1, tmp, spare, dx0_even, odd4
    .endr
    parity  odd4, 4, 1, tmp, spare, dx0_even

    saved_effect tmp,      1, 1, 0, 2
    saved_effect tmp,      2, 0, 1, 3
    saved_effect tmp,      3, 0, 2, 4
    saved_effect tmp,      4, 1, 3, 0
    effect       dx0_even, 0, 0, 4, 1
    effect       dx0_odd,  0, 1, 4, 1
    effect       dx4,      4, 0, 3, 0   // never reloaded
    saved_effect dx1,      1, 0, 0, 2
    saved_effect dx2,      2, 1, 1, 3
    saved_effect dx3,      3, 1, 2, 4
.endm

// ---- Rho and pi

// Runs `action x, y, source half` for the word of lane (x, y) that rho moves into half h.
.macro on_source action, x, y, h
    .if (.Lrho\x\y + \h) & 1
        \action \x, \y, 1
    .else
        \action \x, \y, 0
    .endif
.endm

// Pi moves lane (x, y) to column y, so it goes in b<y>.
.macro load_word x, y, h
    on_slot ldr, b\y, .Lslot\x\y\h
    .set .Lfreed_slot\x, .Lslot\x\y\h
    .if \x && (.Lhalf_in_dx\x != \h)
        ldr     dx\x, [sp, #8 * \x + 4 * \h]
        .set .Lhalf_in_dx\x, \h
    .endif
.endm

// Adds D[x], and books rho. An odd offset rotates the odd half one place further than the even half.
.macro add_effect x, y, h
    .if \x
        lazy eor, b\y, b\y, .Llag\x\y\h, dx\x, .Llag_d\x\h
    .elseif \h
        lazy eor, b\y, b\y, .Llag\x\y\h, dx0_odd, .Llag_d01
    .else
        lazy eor, b\y, b\y, .Llag\x\y\h, dx0_even, .Llag_d00
    .endif
    .set .Llag_b\y, (.Llag\x\y\h + (.Lrho\x\y + \h) / 2) & 31
.endm

.macro load_and_add_effect x, y, h
    load_word \x, \y, \h
    add_effect \x, \y, \h
.endm

.macro on_sources action, h, x0, x1, x2, x3, x4
    on_source \action, \x0, 0, \h
    on_source \action, \x1, 1, \h
    on_source \action, \x2, 2, \h
    on_source \action, \x3, 3, \h
    on_source \action, \x4, 4, \h
.endm

// Rotates the given words of the half-plane to a lag of zero.
.macro catch_up columns:vararg
    .irp x, \columns
        .if .Llag_b\x
            ror     b\x, b\x, #32 - .Llag_b\x
            .set .Llag_b\x, 0
        .endif
    .endr
.endm

// ---- Chi and iota

// Word (x, y, h) <- b<x> ^ (~b<next> & b<after>), through `out`. Lane (0, 0) also takes `spare`.
.macro chi out, x, y, h, next, after
    lazy bic, \out, b\after, .Llag_b\after, b\next, .Llag_b\next
    .if .Llag_b\x
        lazy eor, \out, \out, .Llag_b\after, b\x, .Llag_b\x
        .set .Lnext_lag\x\y\h, .Llag_b\after
    .else
        lazy eor, \out, b\x, 0, \out, .Llag_b\after
        .set .Lnext_lag\x\y\h, 0
    .endif
    .if \x + \y == 0
        lazy eor, \out, \out, .Lnext_lag\x\y\h, spare, 0
    .endif
    .if .Lin_place
        .set .Lnext_slot\x\y\h, .Lfreed_slot\x
    .else
        .set .Lnext_slot\x\y\h, (.Lslot\x\y\h + 200) % 400
    .endif
    on_slot str, \out, .Lnext_slot\x\y\h
.endm

// Half h of the new plane y, from the old lanes (x0, 0) .. (x4, 4), through out0..out4.
.macro half_plane y, h, x0, x1, x2, x3, x4, out0=tmp, out1=tmp, out2=tmp, out3=tmp, out4=tmp
    .if \y == 0
        ldr     spare, [sp, #.Lconstants]
    .endif
    .if .Lgroup_loads
        on_sources load_word, \h, \x0, \x1, \x2, \x3, \x4
    .else
        on_sources load_and_add_effect, \h, \x0, \x1, \x2, \x3, \x4
    .endif
    .if \y == 0
        ldr     spare, [spare, #8 * .Lround + 4 * \h]
    .endif
    .if .Lgroup_loads
        on_sources add_effect, \h, \x0, \x1, \x2, \x3, \x4
    .endif
    .if !.Llazy
        catch_up 0, 1, 2, 3, 4
    .elseif .Llast_of_pass
        catch_up 0, 1, 2    // enough, since `chi` gives word x the lag of b<x> or of b<x + 2>
    .endif
    chi     \out0, 0, \y, \h, 1, 2
    chi     \out1, 1, \y, \h, 2, 3
    chi     \out2, 2, \y, \h, 3, 4
    chi     \out3, 3, \y, \h, 4, 0
    chi     \out4, 4, \y, \h, 0, 1
.endm

// Round `index` of a pass. The last leaves no word lagging.
// The half-planes are ordered so that D changes little between them: 7 saves and 10 reloads a round.
.macro round index, last=0
    .set .Lround, \index
    .set .Llast_of_pass, \last
    theta_effect
    //         y  h  source columns     halves of D[0..4] used
    half_plane 0, 0, 0, 1, 2, 3, 4   // 0 0 1 1 0
    half_plane 1, 0, 3, 4, 0, 1, 2   // 1 1 1 0 0
    half_plane 4, 1, 2, 3, 4, 0, 1   // 0 1 1 0 0
    half_plane 2, 0, 1, 2, 3, 4, 0   // 0 1 0 1 0
    half_plane 3, 1, 4, 0, 1, 2, 3   // 1 1 0 1 0
    half_plane 0, 1, 0, 1, 2, 3, 4   // 1 1 0 0 1
    half_plane 2, 1, 1, 2, 3, 4, 0   // 1 0 1 0 1
    half_plane 3, 0, 4, 0, 1, 2, 3   // 0 0 1 0 1
    half_plane 1, 1, 3, 4, 0, 1, 2   // 0 0 0 1 1
    half_plane 4, 0, 2, 3, 4, 0, 1, even0, even1, even2, even3, even4   // 1 0 0 1 1
    for_each_word enter_next_round
.endm
