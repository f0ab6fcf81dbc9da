"""Models that generalise: hold-outs, committees, error bars, pruning and growing."""
