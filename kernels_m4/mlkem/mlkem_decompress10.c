// ML-KEM ByteDecode10 and Decompress10
//
// The results are from 0 to q - 1. r is 4-byte aligned, and `in` may have any alignment.
// Constant time.

#include "packing.h"

void mlkem_decompress10(int16_t r[restrict 256], const uint8_t in[restrict 320]) { decompress(r, in, 10); }
