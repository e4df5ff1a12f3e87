// Keccak-f[1600]: bit-interleaved, two rounds a pass, with loads between logic for the M7
//
// Variant of: keccak_f1600
//
// void keccak_f1600_interleaved(uint32_t state[50])
//
// Rotates explicitly, and alternates between the state and a copy on the stack. Its loop is half as long as
// that of the in-place kernels, and fits a 4 KB instruction cache.
//
// Constant time. Uses no FP registers. Wipes the copy, but leaves seven words derived from the state in its
// dead stack frame.

.equ .Llazy,        0
.equ .Lin_place,    0
.equ .Lgroup_loads, 0
#include "permutation.inc"

permutation keccak_f1600_interleaved, 24
