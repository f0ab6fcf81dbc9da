"""scikit-learn estimators: validation, scaling, the hold-out and the defaults."""
