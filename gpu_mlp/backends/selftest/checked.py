"""A backend that hands out no kernel before it has passed its check."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.errors import DeviceError
from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.jets import Jets, JetSetup
from gpu_mlp.backends.optimiser import Optimiser, Trainer
from gpu_mlp.backends.protocol import Backend, Recurrence, Sweeper, SweepSetup
from gpu_mlp.backends.selftest.checks import (
    MOST_ROWS,
    Check,
    CholeskyCheck,
    SumsCheck,
    find_fault,
    recurrence_check,
    sweeper_checks,
)
from gpu_mlp.backends.selftest.epoch_check import EpochCheck
from gpu_mlp.backends.selftest.jet_check import JetCheck
from gpu_mlp.backends.selftest.miniature import shrunk
from gpu_mlp.backends.selftest.verdicts import Verdicts
from gpu_mlp.formulas.activations import ACTIVATIONS
from gpu_mlp.formulas.losses import squared_error


class CheckedBackend:
    """Wraps a backend. A check runs once for each `identity`, and its outcome is kept on disk.

    The default kernels are checked at once, so that a faulty device is known before it is chosen.
    """

    def __init__(self, backend: Backend, identity: str) -> None:
        self._backend, self._verdicts = backend, Verdicts(identity)
        self._passed: set[Check] = set()
        self._fault = self._verdicts.fault() or self._check_default_kernels()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    @property
    def complaint(self) -> str | None:
        """Why the device must not be used."""
        return self._fault and (
            f"{self.name} ({self.describe()}) failed its check against NumPy: {self._fault}. "
            "Update the driver and CuPy, and run `python -m gpu_mlp` to check it afresh."
        )

    def check_afresh(self) -> None:
        self._verdicts.forget()
        self._passed.clear()
        self._fault = self._check_default_kernels()

    def sweeper(self, setup: SweepSetup) -> Sweeper:
        self._require(sweeper_checks(setup))
        return self._backend.sweeper(setup)

    def trainer(self, setup: SweepSetup, optimiser: Optimiser) -> Trainer:
        self._require([EpochCheck.of(setup, optimiser)])
        return self._backend.trainer(setup, optimiser)

    def recurrence(self, setup: SweepSetup, feedback: Feedback) -> Recurrence:
        self._require([recurrence_check(setup)])
        return self._backend.recurrence(setup, feedback)

    def jets(self, setup: JetSetup) -> Jets:
        self._require([JetCheck.of(setup)])
        return self._backend.jets(setup)

    def _check_default_kernels(self) -> str | None:
        """Those of a default fit, which hold all of its code that differs between cards."""
        tanh, identity = ACTIVATIONS["tanh"], ACTIVATIONS["identity"]
        exact = shrunk(Architecture((1, 1, 1), (tanh,), identity, False, np.dtype(np.float64)))
        rough = replace(exact, dtype=np.dtype(np.float32))
        checks: list[Check] = [SumsCheck(exact, squared_error), CholeskyCheck()]
        if not self._backend.fast_float64:  # LM then builds its matrix in float32, over many rows.
            checks.append(SumsCheck(rough, squared_error, MOST_ROWS))
        try:
            with self._backend.activate():
                return self._first_fault(checks)
        except MemoryError:
            raise
        except Exception as error:  # A crash may be another program's doing, so it is not kept.
            return f"{type(error).__name__}: {error}"

    def _require(self, checks: list[Check]) -> None:
        self._fault = self._fault or self._first_fault(checks)
        if self._fault:
            raise DeviceError(f"{self.complaint} Until then, device='auto' takes the CPU.")

    def _first_fault(self, checks: list[Check]) -> str | None:
        for check in checks:
            if check not in self._passed and not self._verdicts.has_passed(check):
                if fault := find_fault(check, self._backend):
                    self._verdicts.record_fault(fault)
                    return fault
                self._verdicts.record_pass(check)
            self._passed.add(check)
        return None
