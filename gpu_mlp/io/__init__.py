"""Export to C, ONNX and CasADi; import from scikit-learn, PyTorch and MATLAB.

ONNX, CasADi and PyTorch are imported only by the functions that need them.
"""

from gpu_mlp.io.c.export import CExport, to_c
from gpu_mlp.io.casadi import to_casadi
from gpu_mlp.io.matlab.network import from_matlab
from gpu_mlp.io.onnx.export import to_onnx
from gpu_mlp.io.pytorch import from_torch
from gpu_mlp.io.scikit_learn import from_sklearn

__all__ = ["CExport", "from_matlab", "from_sklearn", "from_torch", "to_c", "to_casadi", "to_onnx"]
