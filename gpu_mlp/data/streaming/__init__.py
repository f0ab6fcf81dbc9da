"""Rows that are never all in one memory: they pass through in blocks, here or on Dask's workers."""
