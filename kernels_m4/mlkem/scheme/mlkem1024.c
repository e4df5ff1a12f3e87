// ML-KEM-1024: the parameters of FIPS 203, Table 2.

#include "mlkem1024.h"

#define API(name) mlkem1024_crypto_kem_##name
#define K 4
#define ETA1 2
#define DU 11
#define DV 5

#include "kem.h"
