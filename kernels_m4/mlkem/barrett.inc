// Barrett's quotient modulo q = 3329.

#include "elementwise.inc"

reciprocal .req r3
bias       .req r12
modulus    .req lr

// Makes `quotients` add `extra` to each.
.macro set_up_quotients extra
    load_constant reciprocal, ((1<<32)/.Lq)
    load_constant bias, ((\extra<<16)+8)
.endm

// Top halves of tmp and spare <- floor(x / q) + extra, for the bottom and the top half of x.
// In units of 2^-16, the product is less than 1.25 from x / q, whose fractions are over 19 apart. Adding 8
// therefore makes the floor exact for any int16.
.macro quotients x
    smlawb  tmp, reciprocal, \x, bias
    smlawt  spare, reciprocal, \x, bias
.endm
