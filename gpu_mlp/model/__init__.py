"""The fitted model as a value, and what a fit leaves beside it."""
