// ML-KEM centred binomial noise for eta = 2
//
// SamplePolyCBD of FIPS 203, Algorithm 8, with signed results. r is 4-byte aligned.
// Constant time.

#include "packing.h"

// Bytes 1 and 3, sign-extended.
INLINE pair odd_bytes(uint32_t bytes) {
    pair result;
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(result) : "r"(bytes));
    return result;
}

// In each byte, bits 0 and 1 less bits 2 and 3.
INLINE uint32_t differences(uint32_t sums) { return __ssub8(sums & 0x03030303, sums >> 2 & 0x03030303); }

void mlkem_noise2(int16_t r[restrict 256], const uint8_t bytes[restrict 128]) {
    for (pair *out = (pair *)r; out != (pair *)r + PAIRS; out += 4, bytes += 4) {
        uint32_t bits = *(const loose_word *)bytes;
        uint32_t sums = bits - (bits >> 1 & 0x55555555);  // of each two bits
        uint32_t even = differences(sums), odd = differences(sums >> 4);
        uint32_t first = JOIN_HALVES(even, odd, 16), second = top_halves(even, odd);
        out[0] = __sxtb16(first);
        out[1] = odd_bytes(first);
        out[2] = __sxtb16(second);
        out[3] = odd_bytes(second);
    }
}
