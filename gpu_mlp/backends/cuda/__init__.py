"""The CUDA backend: launchers, through CuPy, for the kernels in `kernels/`."""
