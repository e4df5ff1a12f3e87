// ML-KEM-512: the parameters of FIPS 203, Table 2.

#include "mlkem512.h"

#define API(name) mlkem512_crypto_kem_##name
#define K 2
#define ETA1 3
#define DU 10
#define DV 4

#include "kem.h"
