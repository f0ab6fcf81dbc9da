"""The CPU backend: Numba kernels over single-threaded BLAS, on a pool of threads."""
