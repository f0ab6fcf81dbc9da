"""What the estimators of dynamic models share."""
