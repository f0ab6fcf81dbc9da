"""What a fit found out about its dynamic model, and the same in words."""

from dataclasses import dataclass

import numpy as np

from gpu_mlp.estimators.dynamic.error_bars import Spread
from gpu_mlp.storage import Storable, require_array

NO_SKILL = (
    "Neither this model nor a linear one beats the mean in a free run. Look for a missing input, "
    "or a dead time; for a series that forgets its start, pass shorter windows."
)


@dataclass(frozen=True, eq=False)
class Report(Storable):
    """The errors are each output's RMSE over free runs, in the user's units."""

    n_held: int  # With 0, the errors are on the training samples.
    window: int | None  # The length of those runs.
    errors: np.ndarray
    linear_errors: np.ndarray
    mean_errors: np.ndarray
    is_linear: bool  # Nothing beat the linear model, so that was kept.
    spread: Spread

    def lines(self, names: list[str]) -> list[str]:
        samples = f"{self.n_held:,} held-out samples" if self.n_held else "the training samples"
        steps = f" of up to {self.window:,} steps" if self.window else ""
        width, errors = max(map(len, names)), (self.errors, self.linear_errors, self.mean_errors)
        rows = [
            f"  {name:<{width}}  RMSE {ours:<10.3g}linear {linear:<10.3g}mean {mean:.3g}"
            for name, ours, linear, mean in zip(names, *errors, strict=True)
        ]
        unskilled = (np.minimum(self.errors, self.linear_errors) >= self.mean_errors) & (
            self.mean_errors > 0
        )
        which = ", ".join(np.array(names)[unskilled])
        verdict = [f"For {which}: {NO_SKILL}" if len(names) > 1 else NO_SKILL] * bool(which)
        return [f"In free runs{steps}, on {samples}:", *rows, *verdict]

    def check_sizes(self, n_outputs: int) -> None:
        for errors in (self.errors, self.linear_errors, self.mean_errors):
            require_array("the held-out errors", errors, (n_outputs,))
        self.spread.check_sizes(n_outputs)
