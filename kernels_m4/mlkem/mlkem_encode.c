// ML-KEM ByteEncode12
//
// Input: 0 <= a[i] < q, as mlkem_reduce leaves it; a is 4-byte aligned, and out may have any alignment.
// Constant time.

#include "packing.h"

INLINE uint32_t join(pair x, unsigned d) { return __smuad(x, 1 | 1 << (16 + d)); }

void mlkem_encode(uint8_t out[restrict 384], const int16_t a[restrict 256]) { pack(out, a, 12, join); }
