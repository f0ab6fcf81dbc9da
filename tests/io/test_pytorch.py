import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_mlp.io import from_torch, to_c
from tests.io.compiled import Compiled

torch = pytest.importorskip("torch")
nn = torch.nn

X = np.random.default_rng(0).normal(size=(50, 3))


def sequence(*layers):
    """With random weights and running statistics, and still in training mode."""
    module, generator = nn.Sequential(*layers).double(), torch.Generator().manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if name.endswith("var") else -1, 1, generator=generator)
    return module


def ending_in(n_outputs, *last):
    return sequence(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, n_outputs), *last)


def evaluate(module, inputs=X):
    return module.eval()(torch.tensor(inputs)).detach().numpy()


def test_a_scaled_softmax_is_a_regressor():
    module = ending_in(2, nn.Softmax(1))
    assert_allclose(from_torch(module, target_std=2).predict(X), 2 * evaluate(module), atol=1e-13)


@pytest.mark.parametrize("kind", [nn.Tanh, nn.Sigmoid, nn.ReLU, nn.Softplus, nn.GELU, nn.SiLU])
def test_every_activation(kind):
    shared = kind()
    module = sequence(nn.Linear(3, 5), shared, nn.Linear(5, 4), shared, nn.Linear(4, 2))
    assert_allclose(from_torch(module).predict(X), evaluate(module), atol=1e-13, strict=True)


@pytest.mark.parametrize(
    "module",
    [
        sequence(nn.Linear(3, 1, bias=False)),
        ending_in(2, nn.Tanh()),
        ending_in(2, nn.ReLU()),
        ending_in(5, nn.SiLU(), nn.Linear(5, 2)),
        sequence(nn.Linear(3, 1), nn.Linear(1, 4), nn.Tanh(), nn.Identity(), nn.Linear(4, 2)),
        sequence(
            nn.Flatten(),
            nn.BatchNorm1d(3, affine=False),
            nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout()),
            nn.BatchNorm1d(4),
            nn.Linear(4, 2),
        ),
    ],
    ids=[
        "linear",
        "bounded_outputs",
        "positive_outputs",
        "unlike_layers",
        "bottleneck",
        "batch_norm",
    ],
)
def test_other_arrangements(module):
    assert_allclose(from_torch(module).predict(X), evaluate(module), atol=1e-13, strict=True)


def test_a_scaled_float32_module_predicts_exports_and_trains_on(tmp_path):
    module, raw = ending_in(1).float(), X * [1, 10, 100] + 1e6
    model = from_torch(
        module, input_mean=1e6, input_std=torch.tensor([[1, 10, 100]]), target_mean=7, target_std=3
    )
    expected = 7 + 3 * evaluate(module, X.astype(np.float32))
    assert_allclose(model.predict(raw), expected, rtol=1e-6)
    assert_allclose(Compiled(to_c(model, tmp_path)).predict(raw), expected, rtol=1e-6)

    model.set_params(max_iter=3, early_stopping=False, alpha=0).fit(raw, expected + 0.1)
    assert abs(model.predict(raw) - expected - 0.1).max() < 0.01


@pytest.mark.parametrize("classes", [["b", "a"], ["a", "b"], [30, 10, 20]])
@pytest.mark.parametrize("last", [[], [nn.Softmax(1)], [nn.LogSoftmax(-1)]], ids=str)
def test_each_label_keeps_its_output(classes, last):
    model = from_torch(ending_in(len(classes), *last), classes=classes)
    expected = evaluate(ending_in(len(classes), nn.Softmax(1)))
    assert_allclose(model.predict_proba(X), expected[:, np.argsort(classes)], rtol=1e-12)
    assert_array_equal(model.predict(X), np.array(classes)[expected.argmax(axis=1)])


@pytest.mark.parametrize(("classes", "column"), [(None, 1), (["well", "ill"], 0)])
def test_one_sigmoid_is_the_second_class(classes, column):
    module = ending_in(1, nn.Sigmoid())
    probabilities = from_torch(module, classes=classes).predict_proba(X)
    assert_allclose(probabilities[:, [column]], evaluate(module), rtol=1e-12)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def hooked():
    module = ending_in(2)
    module[0].register_forward_hook(lambda layer, inputs, output: 2 * output)
    return module


def diverged():
    module = ending_in(2)
    module[0].bias.data[0] = torch.nan
    return module


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (ending_in(2, nn.LeakyReLU()), {}, "LeakyReLU"),
        (ending_in(2, nn.GELU("tanh")), {}, "approximate='tanh'"),
        (ending_in(2, nn.Softplus(beta=2)), {}, "beta=2"),
        (ending_in(2, nn.Softmax(0)), {}, "dim=0"),
        (ending_in(2, nn.LayerNorm(2)), {}, "LayerNorm"),
        (ending_in(2, nn.BatchNorm1d(2, track_running_stats=False)), {}, "running_stats=False"),
        (ending_in(2, nn.Softmax(1), nn.Linear(2, 1)), {}, "hidden layer of 'softmax'"),
        (ending_in(2, nn.Tanh(), nn.Tanh()), {}, "where it stands"),
        (ending_in(2, nn.Linear(3, 1)), {}, "sizes agree"),
        (ending_in(1, nn.Softmax(1)), {}, "always 1"),
        (Residual(nn.Linear(3, 3)), {}, r"Residual\(\) cannot"),
        (nn.Sequential(), {}, "no weights"),
        (hooked(), {}, "hooks"),
        (diverged(), {}, "NaN"),
        (ending_in(3), {"classes": ["a", "b"]}, "has 3 classes"),
        (ending_in(2), {"classes": ["a", "a"]}, "different label"),
        (ending_in(2, nn.Sigmoid()), {"classes": ["a", "b"]}, "independent labels"),
        (ending_in(2, nn.Tanh()), {"classes": ["a", "b"]}, "not probabilities"),
        (ending_in(2), {"input_mean": [1, 2]}, "input_mean has 2 values"),
        (ending_in(2), {"input_std": [1, 0, 1]}, "no scale may be zero"),
    ],
)
def test_what_cannot_be_represented_is_named(module, options, message):
    with pytest.raises(ValueError, match=message):
        from_torch(module, **options)


def test_a_state_dict_is_not_a_module():
    with pytest.raises(TypeError, match="load a state_dict"):
        from_torch(ending_in(2).state_dict())
