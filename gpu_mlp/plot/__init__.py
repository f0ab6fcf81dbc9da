"""Pictures of a fit. Each function draws on `ax`, or on a new figure, and returns the axes.

They need Matplotlib, which the `plot` extra installs.
"""

from gpu_mlp.plot.diagram import network
from gpu_mlp.plot.progress import history, solver_comparison
from gpu_mlp.plot.regression import error_bars, predicted_against_measured, residual_histogram
from gpu_mlp.plot.series import free_run, residual_correlations

__all__ = [
    "error_bars",
    "free_run",
    "history",
    "network",
    "predicted_against_measured",
    "residual_correlations",
    "residual_histogram",
    "solver_comparison",
]
