"""What the user states: equations, their box and their unknowns."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import ArrayLike

from gpu_mlp.storage import Storable

type Symbolic = Any  # A SymPy expression, or one that is `Written`. SymPy is optional.


@dataclass(frozen=True)
class Written(Storable):
    """A SymPy expression as inert data. Only a new fit turns it back into one."""

    text: str
    tree: tuple[object, ...]  # A class's name, and then its arguments.

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Equation(Storable):
    """An expression that is to be zero: throughout the box, `at` a face, or at `points`.

    Parameters
    ----------
    expression : SymPy expression, or `sympy.Eq`
        Of the box's variables, the parameters, and the unknowns with up to two derivatives.
    at : dict of variable to number, optional
        Where these variables have these values.
    periodic : variable, optional
        The expression is not zero, but the same at both ends of that variable's range.
    points : array of shape (n_points, n_variables), optional
        Points of your own, as for a region or a boundary that is not the box's.
    values : dict of symbol to array of shape (n_points,), optional
        Further symbols of the expression, such as a boundary's normals, at each of the `points`.
    noisy : bool, default=False
        The `values` are measurements, so the expression is to be small rather than zero.
    weight : float, default=1
        Multiplies its residuals, after the fit has balanced them.
    """

    expression: Symbolic
    _: KW_ONLY
    at: Mapping[Symbolic, float] | None = None
    periodic: Symbolic = None
    points: ArrayLike | None = None
    values: Mapping[Symbolic, ArrayLike] | None = None
    noisy: bool = False
    weight: float = 1.0

    def __str__(self) -> str:
        places = [f"{variable} = {value}" for variable, value in (self.at or {}).items()]
        where = f" at {', '.join(places)}" if places else ""
        if self.periodic is not None:
            where += f", periodic in {self.periodic}"
        return f"{self.expression}{where if self.points is None else ' at its points'}"


@dataclass(frozen=True, eq=False)
class Statement:
    unknowns: Sequence[Symbolic]
    box: Mapping[Symbolic, tuple[float, float]]
    equations: Sequence[Equation]
    parameters: Mapping[Symbolic, float]
