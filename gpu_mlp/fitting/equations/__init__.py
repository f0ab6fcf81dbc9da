"""Solving equations for a network. Only `reading`, `translation` and `writing` import SymPy."""
