"""From a `FitSpec` and raw rows to a fitted model."""
