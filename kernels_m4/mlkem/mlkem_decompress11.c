// ML-KEM ByteDecode11 and Decompress11
//
// The results are from 0 to q - 1. r is 4-byte aligned, and `in` may have any alignment.
// Constant time.

#include "packing.h"

void mlkem_decompress11(int16_t r[restrict 256], const uint8_t in[restrict 352]) { decompress(r, in, 11); }
