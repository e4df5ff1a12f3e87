// ML-KEM Compress10 and ByteEncode10
//
// The coefficients need not be reduced. a is 4-byte aligned, and out may have any alignment.
// Constant time.

#include "packing.h"

void mlkem_compress10(uint8_t out[restrict 320], const int16_t a[restrict 256]) { compress(out, a, 10); }
