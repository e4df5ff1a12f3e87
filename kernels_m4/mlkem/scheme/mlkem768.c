// ML-KEM-768: the parameters of FIPS 203, Table 2.

#include "mlkem768.h"

#define API(name) mlkem768_crypto_kem_##name
#define K 3
#define ETA1 2
#define DU 10
#define DV 4

#include "kem.h"
