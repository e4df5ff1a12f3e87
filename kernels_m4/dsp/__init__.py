"""Signal processing kernels."""
