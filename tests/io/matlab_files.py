"""Network objects laid out as MATLAB saves them, and what MATLAB would compute from them."""

import numpy as np
from scipy import special

TRANSFER = {
    "tansig": np.tanh,
    "logsig": special.expit,
    "poslin": lambda v: np.maximum(v, 0),
    "purelin": lambda v: v,
    "softmax": lambda v: special.softmax(v, axis=0),
    "hardlims": lambda v: np.where(v >= 0, 1.0, -1.0),
}


def cells(*rows):
    array = np.empty((len(rows), len(rows[0])), object)
    for i, j in np.ndindex(array.shape):
        array[i, j] = np.empty((0, 0)) if rows[i][j] is None else rows[i][j]
    return array


def process(name, data):
    """A processing step's settings, and its result. Examples are columns."""
    low, high = data.min(axis=1, keepdims=True), data.max(axis=1, keepdims=True)
    if name == "mapminmax":
        settings = {"xoffset": low, "gain": 2 / (high - low), "ymin": -1}
    elif name == "mapstd":
        mean, std = data.mean(axis=1, keepdims=True), data.std(axis=1, ddof=1, keepdims=True)
        settings = {"xoffset": mean, "gain": 2 / std, "ymean": 0.5}
    elif name == "removeconstantrows":
        varies = (high > low).ravel()
        settings = {"keep": np.flatnonzero(varies) + 1, "constants": low[~varies]}
        settings["remove"] = np.flatnonzero(~varies) + 1
    else:
        return {"no_change": name == "fixunknowns"}, data
    return {**settings, "no_change": False}, apply(settings, data)


def apply(settings, x):
    if "keep" in settings:
        return x[settings["keep"] - 1]
    if "gain" in settings:
        base = settings.get("ymin", settings.get("ymean"))
        return (x - settings["xoffset"]) * settings["gain"] + base
    return x


def reverse(settings, y):
    if "keep" in settings:
        x = np.empty((len(settings["keep"]) + len(settings["remove"]), y.shape[1]))
        x[settings["keep"] - 1], x[settings["remove"] - 1] = y, settings["constants"]
        return x
    base = settings.get("ymin", settings.get("ymean"))
    return (y - base) / settings["gain"] + settings["xoffset"]


def port(names, data):
    fields, steps = {"range": np.column_stack([data.min(axis=1), data.max(axis=1)])}, []
    for name in names:
        settings, data = process(name, data)
        steps.append(settings)
    return {**fields, "processFcns": cells(names), "processSettings": cells(steps)}, len(data)


def network(x, t, transfers=("tansig", "purelin"), inputs=("mapminmax",), outputs=("mapminmax",),
            cascade=False):  # fmt: skip
    rng, n = np.random.default_rng(0), len(transfers)
    (input_port, n_in), (output_port, n_out) = port(inputs, x), port(outputs, t)
    sizes, dot = [*range(4, 3 + n), n_out], {"weightFcn": "dotprod", "delays": 0}
    fed = [i == 0 or (cascade and i == n - 1) for i in range(n)]

    def below_diagonal(make):
        return cells(*([make(i, j) if i == j + 1 else None for j in range(n)] for i in range(n)))

    layers = [
        {"size": size, "transferFcn": name, "netInputFcn": "netsum"}
        for size, name in zip(sizes, transfers, strict=True)
    ]
    return {
        "version": "8",
        "numInputs": 1,
        "numInputDelays": 0,
        "numLayerDelays": 0,
        "numFeedbackDelays": 0,
        "biasConnect": np.ones((n, 1), bool),
        "inputConnect": np.array(fed)[:, None],
        "layerConnect": np.eye(n, k=-1, dtype=bool),
        "outputConnect": np.arange(n) == n - 1,
        "inputs": cells([input_port]),
        "layers": cells(layers).T,
        "outputs": cells([*[None] * (n - 1), output_port]),
        "inputWeights": cells([{**dot} if each else None for each in fed]).T,
        "layerWeights": below_diagonal(lambda i, j: dot),
        "IW": cells([rng.normal(size=(sizes[i], n_in)) if fed[i] else None for i in range(n)]).T,
        "LW": below_diagonal(lambda i, j: rng.normal(size=(sizes[i], sizes[j]))),
        "b": cells([rng.normal(size=(size, 1)) for size in sizes]).T,
    }


def simulate(net, x):
    for settings in net["inputs"][0, 0]["processSettings"].flat:
        x = apply(settings, x)
    a = None
    for i, layer in enumerate(net["layers"].flat):
        v = net["b"][i, 0] if net["biasConnect"][i, 0] else 0
        v = v + (net["IW"][i, 0] @ x if net["inputConnect"][i, 0] else 0)
        a = TRANSFER[layer["transferFcn"]](v + (net["LW"][i, i - 1] @ a if i else 0))
    for settings in net["outputs"][0, -1]["processSettings"][0, ::-1]:
        a = a if settings["no_change"] else reverse(settings, a)
    return a


def with_delays(u, y, input_delays, feedback_delays, closed=False, lead=0, **options):
    """A narxnet; with no `u` a narnet; or with no `feedback_delays` a timedelaynet."""
    rng, net = np.random.default_rng(1), network(y, y, **options)
    n_hidden, output = len(net["b"][0, 0]), net["outputs"][0, -1]
    n_fed_back = len(net["b"][-1, 0])

    def link(delays, size):
        matrix = rng.normal(size=(n_hidden, size * len(delays))) / 4
        return {"weightFcn": "dotprod", "delays": np.array(delays)}, matrix

    fed = []
    if u is not None:
        input_port, size = port(("removeconstantrows", "mapminmax"), u)
        fed.append((input_port, *link(input_delays, size)))
    if feedback_delays and closed:
        net["layerConnect"][0, -1] = True
        net["layerWeights"][0, -1], net["LW"][0, -1] = link(feedback_delays, n_fed_back)
    elif feedback_delays:
        fed.append((net["inputs"][0, 0], *link(feedback_delays, n_fed_back)))
        output |= {"feedbackMode": "open", "feedbackInput": len(fed), "feedbackDelay": lead}
    ports, settings, matrices = zip(*fed, strict=True) if fed else ((), (), ())
    idle = [[None] * len(fed)] * (len(net["b"]) - 1)
    return net | {
        "inputs": cells(ports).T,
        "inputConnect": np.array([[True] * len(fed), *idle], bool),
        "inputWeights": cells(settings, *idle),
        "IW": cells(matrices, *idle),
    }


def as_saved(value):
    """What SciPy has read of a real file, in the form that `network` gives."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.names:
        return {name: as_saved(value[name].item()) for name in value.dtype.names}
    if value.dtype == object:
        return np.vectorize(as_saved, [object])(value) if value.size else value
    return "".join(value) if value.dtype.kind == "U" else value.astype(float)


def run_in_time(net, inputs, y, start):
    """Step through any network, as MATLAB does. `y[:, :start]` is a closed loop's initial state."""

    def processed(port, x):
        for settings in port["processSettings"].flat:
            x = x if settings["no_change"] else apply(settings, x)
        return x

    output = net["outputs"][0, -1]
    sources = {"input": list(map(processed, net["inputs"].flat, inputs))}
    sources["layer"] = [np.zeros((len(b), y.shape[1])) for b in net["b"].flat]
    sources["layer"][-1][:, :start] = processed(output, y[:, :start])
    for now in range(start, y.shape[1]):
        for i, layer in enumerate(net["layers"].flat):
            v = net["b"][i, 0].ravel()
            for kind, field in (("input", "IW"), ("layer", "LW")):
                for j in np.flatnonzero(net[f"{kind}Connect"][i]):
                    delays = np.ravel(net[f"{kind}Weights"][i, j]["delays"]).astype(int)
                    taps = np.concatenate([sources[kind][j][:, now - d] for d in delays])
                    v = v + net[field][i, j] @ taps
            sources["layer"][i][:, now] = TRANSFER[layer["transferFcn"]](v)
    a = sources["layer"][-1][:, start:]
    for settings in output["processSettings"].ravel()[::-1]:
        a = a if settings["no_change"] else reverse(settings, a)
    return a
