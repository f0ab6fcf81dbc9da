import struct
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpu_mlp import load
from gpu_mlp.io import from_matlab, to_c
from tests.io.compiled import Compiled
from tests.io.matlab_files import as_saved, cells, network, port, run_in_time, simulate

# As in MATLAB, each column is an example.
x = np.random.default_rng(0).normal(size=(3, 40)) * [[1], [50], [1e-3]] + [[0], [1e4], [1]]
t = np.vstack([np.sin(x[0]), x[1] / 7, x[2]])
x_with_constant, t_with_constant = np.insert(x, 1, 42, axis=0), np.insert(t, 0, -3, axis=0)
CHAIN = ("removeconstantrows", "mapstd", "mapminmax")


@pytest.fixture
def save(tmp_path):
    def write(compressed=True, **variables):
        scipy.io.savemat(tmp_path / "réseau 1.mat", variables, do_compression=compressed)
        return tmp_path / "réseau 1.mat"

    return write


@pytest.mark.parametrize("compressed", [True, False], ids=["v7", "v6"])
def test_matlabs_own_outputs_are_reproduced(compressed, reference_data, tmp_path):
    path = reference_data("networks/matlab_plasma.mat")
    if not compressed:
        content, path = path.read_bytes(), tmp_path / "plain.mat"
        path.write_bytes(content[:128] + zlib.decompress(content[136:]))
    recorded = reference_data("networks/matlab_plasma.expected.csv")
    X, Y = np.hsplit(np.loadtxt(recorded, delimiter=",", skiprows=1), [3])
    model = from_matlab(path)
    assert_allclose(model.predict(X), Y, rtol=0, atol=1e-6)
    assert_allclose(Compiled(to_c(model, tmp_path)).predict(X), Y, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("inputs", "targets", "options"),
    [
        (x, t, {}),
        (x[:1], t[:1], {}),
        (x, t, {"transfers": ["purelin"], "inputs": ["fixunknowns", "mapstd"], "outputs": []}),
        (x, t, {"transfers": ["logsig", "logsig", "purelin"], "outputs": ["mapstd"]}),
        (x, t, {"transfers": ["hardlims", "purelin"]}),
        (x, t, {"transfers": ["logsig", "logsig"]}),
        (x, t, {"transfers": ["tansig", "logsig"]}),
        (x, t, {"transfers": ["tansig", "logsig", "purelin"]}),
        (x, t, {"transfers": ["tansig", "logsig"], "cascade": True}),
        (x, t, {"transfers": ["tansig", "softmax"]}),
        (x, t_with_constant, {"transfers": ["tansig", "tansig"], "outputs": CHAIN}),
        (x_with_constant, t_with_constant, {"inputs": CHAIN, "outputs": CHAIN, "cascade": True}),
    ],
)
def test_a_regressor_predicts_as_matlab_does(inputs, targets, options, save):
    net = network(inputs, targets, **options)
    model, moved = from_matlab(save(net=net)), inputs * 1.0001  # A removed row is ignored.
    assert_allclose(model.predict(moved.T), simulate(net, moved).T.squeeze(), rtol=1e-11)
    assert_array_equal(model.input_range_, [inputs.min(axis=1), inputs.max(axis=1)])


@pytest.mark.parametrize("name", ["mixed_layers", "scaled_softmax", "plasma", "pendulum"])
def test_real_networks_agree_with_their_fields(name, reference_data, rng):
    path = reference_data(f"networks/matlab_{name}.mat")
    variables, model = scipy.io.loadmat(path), from_matlab(path)
    net = as_saved(variables["net"] if "net" in variables else variables["levenberg_10"])
    net = net.get("net", net)  # The pendulum's is among other results.
    X = rng.uniform(*model.input_range_, (50, model.n_features_in_))
    expected = run_in_time(net, [X.T], np.zeros((model.n_outputs_, 50)), 0)
    assert_allclose(model.predict(X), expected.T.squeeze(), rtol=1e-12, atol=1e-12)


def test_several_inputs_are_stacked(save):
    net = network(x, t)
    expected, dot, matrix = simulate(net, x), net["inputWeights"][0, 0], net["IW"][0, 0]
    net["inputs"] = cells([port(["mapminmax"], part)[0] for part in (x[:1], x[1:])]).T
    net["inputConnect"] = np.array([[True, True], [False, False]])
    net["inputWeights"] = cells([dot, dot], [None, None])
    net["IW"] = cells([matrix[:, :1], matrix[:, 1:]], [None, None])
    assert_allclose(from_matlab(save(net=net)).predict(x.T), expected.T, rtol=1e-11)


def test_a_scaled_softmax_is_a_classifier_on_request(save):
    net = network(x, np.eye(3), ["tansig", "softmax"])  # Its outputs run from 0.5 to 1.
    model, outputs = from_matlab(save(net=net), classes=[1, 2, 3]), simulate(net, x).T
    assert_allclose(model.predict_proba(x.T), 2 * outputs - 1, atol=1e-12)
    with pytest.raises(ValueError, match="not probabilities"):
        from_matlab(save(net=network(x, t, ["tansig", "softmax"])), classes=[1, 2, 3])


@pytest.mark.parametrize("output", ["softmax", "logsig"])
def test_curved_outputs_are_saved_exported_and_trained_on(output, save, tmp_path):
    net = network(x, t, ["tansig", output], cascade=True)
    model, expected = from_matlab(save(net=net)), simulate(net, x).T
    model.save(tmp_path / "net.npz")
    assert_allclose(load(tmp_path / "net.npz").predict(x.T), expected, rtol=1e-11)
    assert_allclose(Compiled(to_c(model, tmp_path)).predict(x.T), expected, rtol=1e-10)
    net["b"][1, 0] += [[0.3], [0], [-0.3]]
    moved = simulate(net, x).T
    model.set_params(max_iter=20, early_stopping=False, alpha=0).fit(x.T, moved)
    assert abs(model.predict(x.T) - moved).max() < abs(expected - moved).max() / 20


def test_scipys_warnings_do_not_leak(save):
    other = save(False, note="text").read_bytes()[128:]
    path = save(False, net=network(x, t))
    path.write_bytes(path.read_bytes() + 2 * other)  # To SciPy, all strings have one name.
    with pytest.warns(UserWarning, match="Duplicate"):
        scipy.io.loadmat(path)
    with warnings.catch_warnings(action="error"):
        assert from_matlab(path).n_outputs_ == 3


def test_a_layer_without_biases(save):
    net = network(x, t)
    net["biasConnect"][0], net["b"][0, 0] = False, np.empty((0, 0))
    assert_allclose(from_matlab(save(net=net)).predict(x.T), simulate(net, x).T, rtol=1e-11)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_patternnet_numbers_its_classes_from_one(n_classes, save):
    net = network(x, t[:n_classes], ["tansig", "softmax"], cascade=True)
    net["outputs"][0, -1]["processSettings"][0, 0]["no_change"] = True
    path, expected = save(net=net), simulate(net, x).T
    assert_allclose(from_matlab(path).predict_proba(x.T), expected, rtol=1e-10)
    assert_array_equal(from_matlab(path).predict(x.T), expected.argmax(axis=1) + 1)
    names = np.array(["z", "y", "x"][:n_classes])
    assert_array_equal(from_matlab(path, classes=names).predict(x.T), names[expected.argmax(1)])


def test_training_carries_on_and_constant_columns_stay_idle(save):
    net = network(x_with_constant, t_with_constant, inputs=CHAIN, outputs=CHAIN)
    model = from_matlab(save(net=net)).set_params(max_iter=5, early_stopping=False, alpha=0)
    X, Y = x_with_constant.T, simulate(net, x_with_constant).T * [1, 1.02, 1, 1]
    before = abs(model.predict(X) - Y).max()
    assert abs(model.fit(X, Y).predict(X) - Y).max() < before / 20
    assert_allclose(model.coefs_[0][1], 0, atol=1e-9)


def test_networks_are_found_among_other_variables(save):
    first, second = network(x, t), network(x, t[:2])
    others = {"x": x, "note": "text", "tr": {"epoch": 3j}, "links": sparse.eye(3), "none": {}}
    assert from_matlab(save(trained=first, **others)).n_outputs_ == 3

    path = save(results={"net": first}, nets=np.array([first, second]), **others)
    assert from_matlab(str(path), "nets{2}").n_outputs_ == 2
    for variable in (None, "x"):
        with pytest.raises(ValueError, match=r"'results.net', 'nets\{1\}', 'nets\{2\}'"):
            from_matlab(path, variable)
    with pytest.raises(ValueError, match="no `network` object, only: x, note"):
        from_matlab(save(**others))


def changed(field, value, *within, **options):
    net = part = network(x, t, **options)
    for key in within:
        part = part[key].flat[0]
    part[field] = value
    return net


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (network(x, t, ["radbas", "purelin"]), r"net.layers\{1\}.transferFcn is 'radbas'"),
        (network(x, t, ["tansig", "softmax", "purelin"]), "hidden layer of 'softmax'"),
        (network(x, t, inputs=["processpca"]), r"'processpca', in net.inputs\{1\}"),
        (
            network(x, t_with_constant, ["tansig", "softmax"], outputs=CHAIN[:1]),
            "removeconstantrows after 'softmax'",
        ),
        (changed("delays", -1, "inputWeights"), "delays is"),
        (changed("layerConnect", np.zeros((2, 2))), "that nothing feeds"),
        (changed("version", "7"), "save it again"),
        (changed("layerConnect", np.ones((2, 2))), r"layerWeights\{1,1\}"),
        (changed("outputConnect", np.ones(2)), "outputConnect"),
        (changed("weightFcn", "dist", "inputWeights"), "'dist'"),
        (changed("netInputFcn", "netprod", "layers"), "'netprod'"),
        (changed("size", 0, "layers"), "Train the network"),
        (changed("size", 5, "layers"), r"net.b\{1\} should hold .* \(5,\)"),
        (changed("delays", [0, 1], "inputWeights"), r"net.IW\{1,1\} should hold .* \(4, 6\)"),
        (changed("gain", np.zeros(3), "inputs", "processSettings"), "must be finite"),
    ],
)
def test_what_cannot_be_represented_is_named(net, message, save):
    with pytest.raises(ValueError, match=message):
        from_matlab(save(net=net))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(384) + b"\x89HDF", "-v7.3.*'-v7'"),
        (b"# Created by Octave\n# name: net\n" * 9, "not a MAT-file"),
        (b"x,y\n1,2\n", "not a MAT-file"),
        (b"", "truncated"),
    ],
    ids=["v7.3", "octave", "csv", "empty"],
)
def test_another_kind_of_file_is_named(content, message, tmp_path):
    (tmp_path / "net.mat").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        from_matlab(tmp_path / "net.mat")


@pytest.mark.parametrize("compressed", [True, False])
def test_a_file_cut_anywhere_is_called_truncated(compressed, save):
    path = save(compressed, net=network(x, t))
    content = path.read_bytes()
    for length in [*range(1, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            from_matlab(path)


def test_a_huge_claimed_size_is_refused_before_it_is_allocated(save):
    path = save(False, net=network(x, t))
    content = path.read_bytes()
    path.write_bytes(content[:160] + struct.pack("=II", 2**20, 2**20) + content[168:])
    with pytest.raises(ValueError, match=r"claims the shape \(1048576, 1048576\)"):
        from_matlab(path)


@pytest.mark.parametrize("compressed", [True, False])
def test_random_damage_is_refused_or_harmless(compressed, save, rng):
    path = save(compressed, net=network(x_with_constant, t, inputs=CHAIN))
    content, intact, n_refused = path.read_bytes(), from_matlab(path), 0
    for _ in range(400):
        damaged = bytearray(content)
        damaged[rng.integers(128, len(content))] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            model = from_matlab(path)
        except ValueError:
            n_refused += 1
            continue
        assert model.network_.layer_sizes == intact.network_.layer_sizes
        if compressed:  # Only then is there a checksum to guard the numbers.
            assert_array_equal(model.network_.weights, intact.network_.weights)
    assert n_refused > 100


def test_scipys_samples_from_many_matlab_releases_pass_the_structural_check():
    folder = Path(scipy.io.matlab.__file__).parent / "tests" / "data"
    samples = [path for path in folder.glob("test*_[67].*.mat") if "hdf5" not in path.name]
    if not samples:
        pytest.skip("SciPy was installed without its test data")
    for path in samples:
        with pytest.raises(ValueError, match="holds no `network` object"):
            from_matlab(path)
