"""The kernels for each device, the protocol that they share, and the choice between them."""
