// Moves coefficients between the registers named x0..x7 and the polynomial at the one named poly.

// Applies `access` (ldr or str) to the registers x<row>, at poly + offset + row * stride.
.macro rows access, offset, stride, numbers:vararg
    .irp row, \numbers
        \access x\row, [poly, #\offset + \stride * \row]
    .endr
.endm

// Stores x0. With `step` (and offset 0), also advances poly.
.macro store_first offset, step
    .if \step
        str     x0, [poly], #\step
    .else
        str     x0, [poly, #\offset]
    .endif
.endm
