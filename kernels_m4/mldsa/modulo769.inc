// Selects the prime 769 for ML-KEM's Plantard macros and transforms. Include it before them.
//
// The product of the challenge and a secret polynomial is at most tau * eta = 196 in size, so it can be
// computed modulo any prime above 392, with two coefficients a register.

.equ .Lq,         769
.equ .Lq_inverse, 0xe508fd01    // 1 / q (mod 2^32)
.equ .Lroot,      7             // of order 256
