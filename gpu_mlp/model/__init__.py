"""`Network`, and the objective that solvers minimise."""
