"""Runs the real CUDA kernels and their real host code on the CPU. See docs/development.md."""
