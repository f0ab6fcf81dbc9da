"""`python -m bench.roofline`: each GPU case's least time, estimated from datasheet rates."""

from bench.adam_cases import GPU_SHAPES, SHAPES
from bench.cases import GPU_ITERATION_CASES, ITERATION_CASES, SMALL, Case
from bench.publishing import table
from gpu_mlp.backends.tape import TapeLayout

# Per second. A float32 product takes three TF32 ones.
CARDS = {
    "H200": {"float64": 67e12, "float32": 495e12 / 3, "bytes": 4.8e12},
    "RTX 4090": {"float64": 1.3e12, "float32": 83e12 / 3, "bytes": 1.0e12},
}
N_RESTARTS = 256


def tape_bytes(case, *, curvature):
    """Each value is written once and read once."""
    architecture = case.network("cpu").architecture
    n_features = TapeLayout.of(architecture, curvature=curvature).n_features
    return 2 * case.n_rows * n_features * architecture.dtype.itemsize


def floors(label, dtype, flops, n_bytes):
    row = {"Case": label, "MFLOP": flops / 1e6, "MB": n_bytes / 1e6}
    for name, rates in CARDS.items():
        row[f"{name}, µs"] = 1e6 * max(flops / rates[dtype], n_bytes / rates["bytes"])
    return row


def iteration(case, n_networks=1):
    size = min(case.n_rows * case.sizes[-1], case.network("cpu").n_weights)
    # The triangles of the matrix, its factor and the inverse are each written and read too.
    n_bytes = tape_bytes(case, curvature=True) + 3 * 8 * size**2
    label = case.label if n_networks == 1 else f"{n_networks} restarts of {case.name}"
    return floors(label, case.dtype, n_networks * case.flops(), n_networks * n_bytes)


def batch(sizes, batch_size):
    case = Case("Adam", sizes, batch_size, "float32")
    n_weights = case.network("cpu").n_weights
    # So are the weights, the gradient and both moments.
    n_bytes = tape_bytes(case, curvature=False) + 2 * 4 * 4 * n_weights
    return floors(case.label, case.dtype, 6 * batch_size * n_weights, n_bytes)


def estimates():
    return table(
        [
            *map(iteration, ITERATION_CASES + GPU_ITERATION_CASES),
            iteration(SMALL, N_RESTARTS),
            *(batch(*shape) for shape in [*SHAPES, *GPU_SHAPES]),
        ]
    )


if __name__ == "__main__":
    print(estimates())
