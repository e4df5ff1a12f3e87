// Keccak-f[1600]: bit-interleaved, in place, with explicit rotations
//
// Variant of: keccak_f1600
//
// void keccak_f1600_rotating(uint32_t state[50])
//
// Spends an instruction on each of rho's rotations, so that theta and chi leave the shifter free.
//
// Constant time. Uses no FP registers. Leaves seven words derived from the state in its dead stack frame.

.equ .Llazy,        0
.equ .Lin_place,    1
.equ .Lgroup_loads, 1
#include "permutation.inc"

permutation keccak_f1600_rotating, 24
