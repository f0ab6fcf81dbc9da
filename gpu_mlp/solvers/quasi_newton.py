"""BFGS, and its two forms with less memory. s is the last step, and z its change of gradient."""

from dataclasses import dataclass

from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_count
from gpu_mlp.objective.problem import Problem
from gpu_mlp.solvers.base import Memory
from gpu_mlp.solvers.line_search import LineSearchSolver
from gpu_mlp.solvers.stepwise import dot, norm
from gpu_mlp.steps.objective_function import ObjectiveFunction, Point


def secant_pair(memory: Memory) -> tuple[Array, Array, float] | None:
    """s, z and s.z, unless the last step showed too little curvature to trust."""
    if not memory:
        return None
    s, z = memory["step"], memory["change"]
    curvature = dot(s, z)
    return (s, z, curvature) if curvature > 1e-10 * norm(s) * norm(z) else None


@dataclass(eq=False, repr=False)
class BFGS(LineSearchSolver):
    """Search along -Q g, where Q is a running estimate of the inverse Hessian::

        Q <- (I - s z^T / s.z) Q (I - z s^T / s.z) + s s^T / s.z

    Parameters
    ----------
    rescale : bool, default=True
        Start Q at s.z / z.z times the identity, rather than at the identity.
    """

    rescale: bool = True
    name = "bfgs"
    unit_steps = True

    def bytes_needed(self, problem: Problem) -> int:
        return super().bytes_needed(problem) + 8 * 4 * problem.architecture.n_weights**2

    def direction(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Array:
        if (pair := secant_pair(memory)) is not None:
            s, z, curvature = pair
            if "inverse" not in memory:
                memory["inverse"] = function.xp.eye(len(s)) * (
                    curvature / dot(z, z) if self.rescale else 1
                )
            pulled = memory["inverse"] @ z / curvature
            half = (1 + dot(z, pulled)) / (2 * curvature) * s - pulled
            memory["inverse"] = memory["inverse"] + function.xp.stack(
                [s, half]
            ).T @ function.xp.stack([half, s])
        return -(memory["inverse"] @ point.gradient if "inverse" in memory else point.gradient)


@dataclass(eq=False, repr=False)
class LBFGS(LineSearchSolver):
    """BFGS from the latest pairs alone, in memory that is linear in the weights.

    Parameters
    ----------
    n_pairs : int, default=10
    rescale : bool, default=True
        Start each estimate at the newest s.z / z.z times the identity.
    """

    n_pairs: int = 10
    rescale: bool = True
    name = "lbfgs"
    unit_steps = True

    def check(self) -> None:
        check_count("n_pairs", self.n_pairs)

    def bytes_needed(self, problem: Problem) -> int:
        return super().bytes_needed(problem) + 8 * 4 * self.n_pairs * problem.architecture.n_weights

    def direction(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Array:
        if (pair := secant_pair(memory)) is not None:
            s, z, curvature = pair
            newest = function.xp.stack([s, z])[None] / curvature**0.5  # So that s.z = 1.
            older = [memory["pairs"][: self.n_pairs - 1]] if "pairs" in memory else []
            memory["pairs"] = function.xp.concatenate([newest, *older])
        pairs, q, shares = list(memory.get("pairs", [])), -point.gradient, []
        for s, z in pairs:  # These products stay on the device.
            shares.append(s @ q)
            q = q - shares[-1] * z
        if pairs and self.rescale:
            q = q / (pairs[0][1] @ pairs[0][1])
        for (s, z), share in zip(pairs[::-1], shares[::-1], strict=True):
            q = q + (share - z @ q) * s
        return q


@dataclass(eq=False, repr=False)
class OSS(LineSearchSolver):
    """Battiti's one-step secant: BFGS from the identity at every step, restarting every W steps."""

    name = "oss"
    unit_steps = True

    def direction(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Array:
        g, pair = point.gradient, secant_pair(memory)
        if pair is None or memory["count"] % len(g) == 0:
            return -g
        s, z, curvature = pair
        share = dot(s, g) / curvature
        return -g + (dot(z, g) / curvature - (1 + dot(z, z) / curvature) * share) * s + share * z
