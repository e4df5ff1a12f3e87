// What every kernel shares: the target, function and table framing, and assembly-time arithmetic.

#pragma once

.syntax unified
.cpu cortex-m4
.fpu fpv4-sp-d16
.thumb
.eabi_attribute Tag_ABI_VFP_args, 3     // no floating-point arguments: links with either float ABI

.if (1 << 40) >> 40 != 1
    .error "the tables need an assembler with 64-bit arithmetic"
.endif

.macro begin_function name
    .section .text.\name, "ax", %progbits
    .global \name
    .type \name, %function
    .balign 4
\name:
.endm

.macro begin_table name
    .section .rodata.\name, "a", %progbits
    .type \name, %object
    .balign 8
\name:
.endm

// Closes a function or a table.
.macro end_of name
    .size \name, . - \name
.endm

.macro load_constant register, value
    movw    \register, #(\value) & 0xffff
    movt    \register, #((\value) >> 16) & 0xffff
.endm

.macro load_address register, symbol
    movw    \register, #:lower16:\symbol
    movt    \register, #:upper16:\symbol
.endm

// Sets the symbol `result` to factor * root^e (mod modulus), centred on zero,
// where e is `index` with its low `bits` bits reversed.
.macro set_twiddle result, index, bits, root, factor, modulus
    .set \result, (\factor) % \modulus
    .set .Lsquare, \root
    .set .Lbit, \bits
    .rept \bits
        .set .Lbit, .Lbit - 1
        .if ((\index) >> .Lbit) & 1
            .set \result, (\result * .Lsquare) % \modulus
        .endif
        .set .Lsquare, (.Lsquare * .Lsquare) % \modulus
    .endr
    .if \result > \modulus / 2
        .set \result, \result - \modulus
    .endif
.endm

// Emits, for each of `count` NTT blocks from number `first` on, the twiddles of `layers` merged
// layers: the block's own, its two halves', its four quarters'. `emit` is a macro that takes an index.
.macro merged_twiddles emit, first, count, layers
    .set .Lblock, \first
    .rept \count
        .set .Lparts, 1
        .rept \layers
            .set .Lindex, .Lblock * .Lparts
            .rept .Lparts
                \emit .Lindex
                .set .Lindex, .Lindex + 1
            .endr
            .set .Lparts, 2 * .Lparts
        .endr
        .set .Lblock, .Lblock + 1
    .endr
.endm
