"""Keccak (FIPS 202) kernels."""
