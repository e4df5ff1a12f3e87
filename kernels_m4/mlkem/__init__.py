"""ML-KEM (FIPS 203) kernels."""
