"""A small model of every kind, and the questions that its file must go on answering.

`python -m tests.saved.models` writes the folder of the present format. A format's folder is
written once, before its release, and is never changed afterwards.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import gpu_mlp
from gpu_mlp import (
    EquationRegressor,
    MLPClassifier,
    MLPRegressor,
    NARXRegressor,
    Network,
    StateSpaceRegressor,
    storage,
)
from gpu_mlp.solvers import LM


def evenly(n_rows, n_columns, first=0):
    """Points in the unit box, from a formula, since a generator's stream may change."""
    return np.outer(np.arange(first, first + n_rows), np.sqrt([2, 3, 5, 7])[:n_columns]) % 1


def rows_for(name, first=0):
    """What that model was fitted to; or from a later `first` row, more of the same."""
    a, b, c, noise = evenly(120, 4, first).T
    X, y = np.column_stack([a, b]), np.sin(3 * a) + b + 0.05 * noise
    match name:
        case "table":
            X = pd.DataFrame({"load": a, "span": np.where(c < 0.1, np.nan, b), "wet": c > 0.6})
            X["wood"], X["batch"] = np.where(c < 0.4, "ash", "oak"), (20 * noise).astype(int)
            return X.astype({"batch": "category"}), pd.Series(y + (c < 0.4), name="sag")
        case "logarithms":
            X = 10 ** (3 * X)
            return X, X[:, 0] * X[:, 1] ** 0.5 * np.exp(0.02 * noise)
        case "components":
            return X, np.outer(a, np.arange(20)) + b[:, None] + 0.01 * np.sin(
                np.outer(c, range(20))
            )
        case "committee":
            return np.column_stack([a, b, a + b + 0.01 * c]), np.column_stack([y, a * b])
        case "classifier" | "classifier_cv":
            return X, np.array(["low", "mid", "high"])[np.digitize(a + b, [0.8, 1.2])]
        case "multilabel":
            return X, np.column_stack([a > 0.5, a + b > 1]).astype(int)
        case "narx" | "stream" | "state_space":
            u, y = np.sin(40 * a**2) + 2 * b - 1, np.zeros(len(a))
            for t in range(2, len(y)):
                y[t] = 0.8 * y[t - 1] - 0.3 * y[t - 2] + np.tanh(u[t - 1])
            return u, y + 0.02 * noise
        case "equation":
            return a[:, None], 3 * np.exp(-2 * a) + 0.02 * (noise - 0.5)
    return X, y


def slopes_at(X):
    return np.column_stack([3 * np.cos(3 * X[:, 0]), np.ones(len(X))])


def answers(name, model):
    """By name, all that it says of rows that it has not seen."""
    X, y = (each[:60] for each in rows_for(name, first=1000))
    if isinstance(model, NARXRegressor | StateSpaceRegressor):
        found = {"one_step": model.predict(X, y), "run": model.simulate(X, y[:30])}
        if name != "stream":
            found["std"] = model.simulate(X, y[:30], return_std=True)[1]
        return found
    X = X[:8] if name == "table" else X[:8] * np.linspace(1, 1.5, 8)[:, None]
    predict = model.predict_proba if isinstance(model, MLPClassifier) else model.predict
    found = {"outputs": predict(X), "jacobian": model.input_jacobian(X)}
    if not isinstance(model, Network):
        found["extrapolating"] = model.is_extrapolating(X)
    if isinstance(model, EquationRegressor):
        found["estimate"] = np.array([model.parameters_["k"], model.parameter_std_["k"]])
    elif isinstance(model, MLPRegressor) and name not in ("quantile", "checkpoint"):
        found["std"] = model.predict(X, return_std=True)[1]
        found["interval"] = np.array(model.predict_interval(X, include_noise=False))
    return found


def unfitted_models():
    import sympy

    t, k = sympy.symbols("t k")
    u, seeded = sympy.Function("u")(t), {"random_state": 0}
    decay = [gpu_mlp.Equation(u.diff(t) + k * u), gpu_mlp.Equation(u - 3, at={t: 0})]
    brief, small = {"max_iter": 30, **seeded}, MLPRegressor(2, shortcut=True)
    varied = {"n_networks": 2, "scaling": "whiten", "shortcut": True, "dtype": "float32"}
    hinted = {"hints": gpu_mlp.Monotonic(1), "solver": LM(geodesic=False)}
    return {
        "regressor": MLPRegressor(3, **hinted, **brief),
        "table": MLPRegressor(2, **brief),
        "logarithms": MLPRegressor(**brief),
        "components": MLPRegressor(**brief),
        "committee": MLPRegressor((3, 2), ["tanh", "silu"], **varied, **brief),
        "large": MLPRegressor((54, 52, 2), solver="scg", max_iter=40, **seeded),
        "slopes": MLPRegressor(3, **brief),
        "quantile": MLPRegressor(3, loss=gpu_mlp.Quantile(0.7), **brief),
        "regressor_cv": gpu_mlp.MLPRegressorCV([1, 3], alphas=[0.01, 1], cv=2, **brief),
        "classifier": MLPClassifier(
            3, solver="adam", learning_rate_init=0.05, batch_size=20, **brief
        ),
        "multilabel": MLPClassifier(2, **brief),
        "classifier_cv": gpu_mlp.MLPClassifierCV([1, 3], alphas=[0.01, 1], cv=2, **brief),
        "narx": NARXRegressor(2, 2, small, windows=[16], **seeded),
        "state_space": StateSpaceRegressor(2, small, windows=[16], **seeded),
        "equation": EquationRegressor(
            [u], {t: (0, 1)}, decay, {k: 1}, hidden_layer_sizes=6, **seeded
        ),
    }


def write(folder):
    def crash(step):
        if step.n_iter == 20:
            raise InterruptedError

    folder.mkdir()
    models = {}
    for name, model in unfitted_models().items():
        X, y = rows_for(name)
        models[name] = model.fit(X, y, **{"slopes": slopes_at(X)} if name == "slopes" else {})
    models["pruned"] = gpu_mlp.prune(models["regressor"], *rows_for("pruned"), n_weights=10)
    stream = NARXRegressor(2, 2, MLPRegressor(2, shortcut=True), random_state=0)
    models["stream"] = stream.partial_fit(*rows_for("stream"))
    models["network"] = Network([2, 3, 2], "gelu", "softmax", shortcut=True, random_state=0)
    for name, model in models.items():
        model.save(folder / f"{name}.npz")
    saving = {"checkpoint": folder / "checkpoint.npz", "checkpoint_interval": 0}
    with suppress(InterruptedError):
        crashing = MLPRegressor(3, early_stopping=False, callback=crash, random_state=0, **saving)
        crashing.fit(*rows_for("checkpoint"))
    models["checkpoint"] = gpu_mlp.load(folder / "checkpoint.npz")
    expected = {
        f"{name}.{question}": answer
        for name, model in models.items()
        for question, answer in answers(name, model).items()
    }
    np.savez_compressed(folder / "answers.npz", **expected)


if __name__ == "__main__":
    write(Path("tests/saved", f"version_{storage.VERSION}"))
