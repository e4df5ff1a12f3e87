"""The bundled Cortex-M4 kernels, with their contracts and references."""
