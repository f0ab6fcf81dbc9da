"""Benchmarks against tuned peers. `python -m bench` runs them all; see docs/performance.md."""
