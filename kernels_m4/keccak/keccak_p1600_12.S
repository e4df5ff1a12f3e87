// Keccak-p[1600, 12], for TurboSHAKE: bit-interleaved, in place, with lazy rotations
//
// void keccak_p1600_12(uint32_t state[50])
//
// Applies the last 12 rounds of keccak_f1600, to a state of the same layout.
//
// Constant time. Uses no FP registers. Leaves seven words derived from the state in its dead stack frame.

.equ .Llazy,        1
.equ .Lin_place,    1
.equ .Lgroup_loads, 1
#include "permutation.inc"

permutation keccak_p1600_12, 12
