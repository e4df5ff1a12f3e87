// Keccak-f[1600]: bit-interleaved, in place, with lazy rotations
//
// void keccak_f1600(uint32_t state[50])
//
// Applies Keccak-p[1600, 24] of FIPS 202 to a state that is bit-interleaved before and after. For lane
// i = x + 5y, bit k of state[2i] is bit 2k of the lane, and bit k of state[2i + 1] is bit 2k + 1.
// No lane is complemented. The caller interleaves what it absorbs and undoes that on what it squeezes.
//
// Constant time. Uses no FP registers. Leaves seven words derived from the state in its dead stack frame.

.equ .Llazy,        1
.equ .Lin_place,    1
.equ .Lgroup_loads, 1
#include "permutation.inc"

permutation keccak_f1600, 24
