"""What training minimises: a sum of residual blocks, with its decay and masks."""
