"""Checks a device's kernels against NumPy before their first use, through the protocol alone."""
