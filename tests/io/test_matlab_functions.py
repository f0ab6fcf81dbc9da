"""Files in the layouts of `genFunction`, against the same arithmetic in NumPy."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from gpu_mlp.io import from_matlab

STATIC = """function [y1] = pump(x1)
%   x = Qx3 matrix, input #1
x1_step1.keep = [1 3];
x1_step2.xoffset = [1;-2];
x1_step2.gain = [0.5;4e-1];
x1_step2.ymin = -1;
b1 = [0.1;-0.2];
IW1_1 = [1 -2; ... wrapped
    3 4];
b2 = 0.3;
LW2_1 = [5 -6];
y1_step1.ymin = -1;
y1_step1.gain = 0.1;
y1_step1.xoffset = 7;
Q = size(x1,1); % samples
x1 = x1';
xp1 = removeconstantrows_apply(x1,x1_step1);
xp1 = mapminmax_apply(xp1,x1_step2);
a1 = logsig_apply(repmat(b1,1,Q) + IW1_1*xp1);
a2 = repmat(b2,1,Q) + LW2_1*a1;
y1 = mapminmax_reverse(a2,y1_step1);
y1 = y1';
end
function a = logsig_apply(n,~)
  a = 1 ./ (1 + exp(-n));
end
"""
OLD_CELLS = """function [Y,Xf,Af] = sorter(X,~,~)
  x1_step1_xoffset = [1;-2];
  x1_step1_gain = [0.5;0.4];
  x1_step1_ymin = -1;
  IW1_1 = [1 -2;3 4;0 1];
  isCellX = iscell(X);
  if ~isCellX, X = {X}; end;
  TS = size(X,2);
  if ~isempty(X)
    Q = size(X{1},2);
  else
    Q = 0;
  end
  Y = cell(1,TS);
  for ts=1:TS
    Xp1 = mapminmax_apply(X{1,ts},x1_step1_gain,x1_step1_xoffset,x1_step1_ymin);
    a1 = softmax_apply(IW1_1*Xp1);
    Y{1,ts} = a1;
  end
  Xf = cell(1,0);
  Af = cell(1,0);
  if ~isCellX, Y = cell2mat(Y); end
"""
LOOP_CONSTANTS = """
b1 = [0.1;-0.2];
IW1_1 = [1 -2 0.5 0.25;3 4 -1 0];
LW1_2 = [0.1 0.2;0.3 -0.4];
b2 = 0.3;
LW2_1 = [0.5 -0.6];
y1_step1.ymin = -1;
y1_step1.gain = 0.1;
y1_step1.xoffset = 7;
"""
CLOSED_MATRICES = f"""function [y1,xf1,af2] = plant(x1,xi1,ai2)
{LOOP_CONSTANTS}
xd1 = [xi1 zeros(2,1)];
ad2 = [ai2 zeros(1,1)];
y1 = zeros(1,TS);
for ts=1:TS
    xdts = mod(ts+1,3)+1;
    adts = mod(ts+2,4)+1;
    xd1(:,xdts) = x1(:,ts);
    tapdelay1 = reshape(xd1(:,mod(xdts-[0 2]-1,3)+1),4,1);
    tapdelay2 = reshape(ad2(:,mod(adts-[1 3]-1,4)+1),2,1);
    a1 = tansig_apply(b1 + IW1_1*tapdelay1 + LW1_2*tapdelay2);
    ad2(:,adts) = b2 + LW2_1*a1;
    y1(:,ts) = mapminmax_reverse(ad2(:,adts),y1_step1);
end
af2 = ad2(:,ats);
end
"""
CLOSED_CELLS = """function [Y,Xf,Af] = plant(X,Xi,Ai)
CONSTANTS
if (nargin < 2), error('Xi is needed.'); end
if isempty(Ai)
  Ai=cell(2,3);
  Ai(1,:) = {zeros(2,Q)};
end
Xd1 = cell(1,3);
Ad1 = [Ai(1,:) cell(1,1)];
Ad2 = [Ai(2,:) cell(1,1)];
for ts=1:TS
    Xd1{xdts} = X{1,ts};
    tapdelay1 = cat(1,Xd1{mod(xdts-[0 2]-1,3)+1});
    tapdelay2 = cat(1,Ad2{mod(adts-[1 3]-1,4)+1});
    Ad1{adts} = tansig_apply(repmat(b1,1,Q) + IW1_1*tapdelay1 + LW1_2*tapdelay2);
    tapdelay1 = cat(1,Ad1{mod(adts-0-1,4)+1});
    Ad2{adts} = repmat(b2,1,Q) + LW2_1*tapdelay1;
    Y{1,ts} = mapminmax_reverse(Ad2{adts},y1_step1);
end
Af(1,:) = Ad1(:,ats);
end
""".replace("CONSTANTS", LOOP_CONSTANTS)

X = np.random.default_rng(0).normal(size=(20, 3))


@pytest.fixture
def imported(tmp_path):
    def write_and_import(text):
        (tmp_path / "net.m").write_bytes(text.encode())
        return from_matlab(tmp_path / "net.m")

    return write_and_import


@pytest.mark.parametrize(
    "text", [STATIC, "\ufeff" + STATIC.replace("\n", "\r\n")], ids=["lf", "crlf"]
)
def test_a_function_of_matrices(text, imported):
    scaled = (X[:, [0, 2]] - [1, -2]) * [0.5, 0.4] - 1
    output = expit(scaled @ [[1, 3], [-2, 4]] + [0.1, -0.2]) @ [5, -6] + 0.3
    assert_allclose(imported(text).predict(X), (output + 1) / 0.1 + 7, rtol=1e-13)


def test_an_older_function_of_cells(imported):
    model, scaled = imported(OLD_CELLS), (X[:, :2] - [1, -2]) * [0.5, 0.4] - 1
    expected = softmax(scaled @ [[1, 3, 0], [-2, 4, 1]], axis=1)
    assert_allclose(model.predict_proba(X[:, :2]), expected, rtol=1e-13)
    assert_allclose(model.input_range_, [[1, -2], [5, 3]])


@pytest.mark.parametrize("text", [CLOSED_MATRICES, CLOSED_CELLS], ids=["matrices", "cells"])
def test_a_closed_loop(text, imported):
    u, a = X[:, :2], np.zeros(len(X))
    for t in range(3, len(X)):
        v = np.dot([[1, -2, 0.5, 0.25], [3, 4, -1, 0]], [*u[t], *u[t - 2]])
        v += np.dot([[0.1, 0.2], [0.3, -0.4]], [a[t - 1], a[t - 3]])
        a[t] = np.tanh(v + np.array([0.1, -0.2])) @ [0.5, -0.6] + 0.3
    y = (a + 1) / 0.1 + 7
    assert_allclose(imported(text).simulate(u, y[:3]), y, rtol=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("y1 = y1';", "y1 = 2 * y1;", r"`y1 = 2 \* y1`"),
        ("x1 = x1';", "x1 = log(x1);", r"`x1 = log\(x1\)`"),
        ("x1 = x1';", "x1 = x1(1:3,:);", "not as genFunction writes it"),
        ("x1 = x1';", "disp('hello')", "`disp"),
        ("b2 = 0.3;", "b2 = 0.3; b2 = 1;", "`b2 = 1`"),
        ("b2 = 0.3;", "b2 = 1 -2;", "`b2 = 1 -2`"),
        ("[5 -6]", "[5 - 6]", "`LW2_1"),
        ("[5 -6]", "[5 -6 7]", r"LW2_1 should hold .* \(1, 2\)"),
        ("logsig_apply(rep", "radbas_apply(rep", "layer 1 is 'radbas'"),
        ("mapminmax_apply", "processpca_apply", "'processpca'"),
        ("Qx3", "", "gives the input's size"),
        ("function [y1] = pump(x1)", "", "does not begin with a function"),
    ],
)
def test_an_edit_is_refused(old, new, message, imported):
    with pytest.raises(ValueError, match=message):
        imported(STATIC.replace(old, new))


def test_a_file_cut_anywhere_is_refused(imported):
    for length in range(0, STATIC.index(";\ny1 = y1'"), 7):
        with pytest.raises(ValueError, match="truncated|genFunction"):
            imported(STATIC[:length])


def test_a_real_function_agrees_with_its_object(reference_data, rng):
    written, saved = (
        from_matlab(reference_data(f"networks/matlab_pendulum.{x}")) for x in ("m", "mat")
    )
    rows = rng.uniform(-1, 1, (1000, 4))
    assert_allclose(written.predict(rows), saved.predict(rows), rtol=0, atol=1e-12)
    assert_allclose(written.input_range_, saved.input_range_)


def test_a_real_narx_function_agrees_with_its_constants(reference_data, rng):
    path = reference_data("networks/matlab_narx_function.m")
    found = re.findall(r"^([bIL]\w+) = \[?(.*?)\]?;$", path.read_text(), re.MULTILINE)
    c = {name: np.array([row.split() for row in text.split(";")], float) for name, text in found}
    u, y = rng.uniform(530, 890, (2, 30))
    gain = 0.00549752611324904
    taps = [(np.array([x[1:-1], x[:-2]]) - 530.2) * gain - 1 for x in (u, y)]
    hidden = np.tanh(c["b1"] + c["IW1_1"] @ taps[0] + c["IW1_2"] @ taps[1])
    expected = (c["b2"] + c["LW2_1"] @ hidden + 1) / gain + 530.2
    assert_allclose(from_matlab(path).predict(u, y)[2:], expected[0], rtol=1e-13)
