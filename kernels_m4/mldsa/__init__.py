"""ML-DSA (FIPS 204) kernels."""
