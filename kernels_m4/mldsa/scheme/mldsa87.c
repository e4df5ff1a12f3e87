// ML-DSA-87: the parameters of FIPS 204, Table 1, and the kernels that depend on them.

#include "mldsa87.h"

#define API(name) mldsa87_##name
#define CONSTANT(name) MLDSA87_##name

enum { K = 8, L = 7, ETA = 2, TAU = 60, LAMBDA = 256, GAMMA1_BITS = 19, GAMMA2_DIVISOR = 32, OMEGA = 75 };

#define row_times_vector mldsa_dot7
#define unpack_z mldsa_unpack20
#define decompose_and_pack mldsa_decompose4

#include "sign.h"
