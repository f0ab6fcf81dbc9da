"""The networks and batch sizes on which Adam is timed."""

SHAPES = {  # With their targets on the CPU.
    ((8, 32, 32, 1), 1): 2.5,
    ((8, 32, 32, 1), 32): 2.5,
    ((16, 64, 64, 1), 256): 1.6,
    ((32, 256, 256, 1), 256): 1.05,
}
GPU_SHAPES = [((16, 64, 64, 1), 4096), ((32, 128, 128, 1), 65_536)]
