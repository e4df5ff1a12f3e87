// ML-DSA-44: the parameters of FIPS 204, Table 1, and the kernels that depend on them.

#include "mldsa44.h"

#define API(name) mldsa44_##name
#define CONSTANT(name) MLDSA44_##name

enum { K = 4, L = 4, ETA = 2, TAU = 39, LAMBDA = 128, GAMMA1_BITS = 17, GAMMA2_DIVISOR = 88, OMEGA = 80 };

#define row_times_vector mldsa_dot4
#define unpack_z mldsa_unpack18
#define decompose_and_pack mldsa_decompose6

#include "sign.h"
