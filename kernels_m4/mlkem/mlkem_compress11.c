// ML-KEM Compress11 and ByteEncode11
//
// The coefficients need not be reduced. a is 4-byte aligned, and out may have any alignment.
// Constant time.

#include "packing.h"

void mlkem_compress11(uint8_t out[restrict 352], const int16_t a[restrict 256]) { compress(out, a, 11); }
