// ML-DSA-65: the parameters of FIPS 204, Table 1, and the kernels that depend on them.

#include "mldsa65.h"

#define API(name) mldsa65_##name
#define CONSTANT(name) MLDSA65_##name

enum { K = 6, L = 5, ETA = 4, TAU = 49, LAMBDA = 192, GAMMA1_BITS = 19, GAMMA2_DIVISOR = 32, OMEGA = 55 };

#define row_times_vector mldsa_dot5
#define unpack_z mldsa_unpack20
#define decompose_and_pack mldsa_decompose4

#include "sign.h"
