"""Import from MATLAB."""
