"""`gpu-mlp` with no command: report the devices, and check each GPU's kernels against the CPU's."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import count

import numpy as np

from gpu_mlp.backends.dispatch import CPU, DeviceError, cuda_backend, probe_cuda, select_backend
from gpu_mlp.backends.feedback import TAP, Feedback
from gpu_mlp.backends.selftest.checked import CheckedBackend
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import Placement
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.network.network import Network
from gpu_mlp.objective.hints import Monotonic, Range
from gpu_mlp.objective.penalties import Smoothness
from gpu_mlp.objective.spec import EvidenceSettings, ObjectiveSpec
from gpu_mlp.solvers import LM
from gpu_mlp.training.optimise import optimise
from gpu_mlp.training.spec import RunSpec
from gpu_mlp.training.train import train

TOLERANCES = {"float64": 1e-10, "float32": 1e-3}
MIXED = "mixed-precision LM steps"  # Their matrix is float32, and so is their tolerance.
FULL = LM(precision="full")  # By default the precision would depend on the card.


def exercise(device: str, dtype: str) -> Iterator[tuple[str, np.ndarray]]:
    """Results that between them depend on the kernels of a fit."""
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(45, 3)), rng.normal(size=(45, 2))
    network = Network([3, 5, 4, 2], shortcut=True, dtype=dtype, device=device, random_state=0)
    untrained = deepcopy(network)
    yield "forward pass", network.predict(X)
    yield "deltas and gradient", network.loss_and_gradient(X, Y)[1]
    yield "sensitivities and Jacobian", network.jacobian(X)
    yield "input Jacobian", network.input_jacobian(X)
    yield "input Hessian", network.input_hessian(X[:9])
    yield "normal equations", network.normal_equations(X, Y)[0]
    for form, n_rows in (("primal", 45), ("dual", 15)):
        result = train(network, X[:n_rows], Y[:n_rows], FULL, max_iter=2, weight_decay=0.01)
        yield f"{form} LM steps", result.loss_curve
    few, many = (X[:15], Y[:15]), (X, Y)
    for name, rows, options in (
        ("primal evidence", many, {"evidence": True}),
        ("dual evidence", few, {"evidence": True}),
        ("evidence for each input", many, {"evidence": EvidenceSettings(per_input=True)}),
        ("a hint on slopes", many, {"penalties": Monotonic(0, points=X[:8])}),
        ("a hint on values", many, {"penalties": Range(0, 0.1, points=X[:8])}),
        ("smoothness", many, {"penalties": Smoothness(strength=0.1, points=X[:3])}),
    ):
        yield name, train(deepcopy(untrained), *rows, FULL, max_iter=4, **options).loss_curve
    yield MIXED, train(deepcopy(untrained), X, Y, LM(precision="mixed"), max_iter=2).loss_curve
    yield "Hessian product", network.hessian_product(X, Y, np.ones(network.n_weights))
    for solver in ("adam", "adaptive_gain", "igls"):
        result = train(network, X, Y, solver, batch_size=9, max_iter=2, random_state=0)
        yield f"{solver} epochs", result.loss_curve
    large = Network([3, 90, 90, 2], dtype=dtype, device=device, random_state=0)
    result = train(large, *few, "adam", batch_size=8, max_iter=1, random_state=0)
    yield "a large network's batches", result.loss_curve
    yield "measured slopes", losses_with_slopes(deepcopy(untrained), X[:9], Y[:9])
    yield "closed-loop LM steps", closed_loop_losses(network, X, Y)


def losses_with_slopes(network: Network, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    data = Data(X, Y, slopes=Y[..., None] * X[:, None], slope_axes=np.eye(X.shape[1]))
    data = data.to(Placement(select_backend(network.device)))
    spec = ObjectiveSpec(SquaredError(), evidence=EvidenceSettings())
    return optimise([network], data, spec, RunSpec(FULL, max_iter=4))[0].loss_curve


def closed_loop_losses(network: Network, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    backend = select_backend(network.device)
    feedback = Feedback(np.array([(0, 0, 1), (1, 1, 3)], TAP), np.array([0, 20, len(X)]))
    data, spec = Data(X, Y).to(Placement(backend)), ObjectiveSpec(SquaredError(), feedback=feedback)
    return optimise([network], data, spec, RunSpec(FULL, max_iter=2))[0].loss_curve


def check_against_cpu(device: str) -> bool:
    agrees = True
    for dtype in TOLERANCES:
        pairs = zip(exercise(device, dtype), exercise("cpu", dtype), strict=True)
        for (name, actual), (_, expected) in pairs:
            tolerance = TOLERANCES["float32" if name == MIXED else dtype]
            error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
            agrees &= bool(error <= tolerance)
            verdict = "ok" if error <= tolerance else "FAILED"
            print(f"  {dtype} {name:<28}{verdict}: {error:.0e} from the CPU's", flush=True)
    return agrees


def check_devices() -> int:
    print(f"cpu: {CPU.describe()}")
    agrees = True
    for index in count():
        if isinstance(probed := probe_cuda(index), CheckedBackend):
            probed.check_afresh()
        try:
            backend = cuda_backend(index)
            print(f"{backend.name}: {backend.describe()}")
            agrees &= check_against_cpu(backend.name)
        except DeviceError as error:
            is_absent = isinstance(probed, str)
            if index == 0 or not is_absent:
                print(error)
            if is_absent:
                break
            agrees = False
    return 0 if agrees else 1
