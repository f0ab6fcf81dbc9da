"""Fit a table with the default regressor, and print the error on rows that it never saw.

With no argument it fits scikit-learn's diabetes data. A CSV needs a header line.
"""

import argparse
import time

import numpy as np
from csv_table import read_table
from sklearn.datasets import load_diabetes
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

from gpu_mlp import MLPRegressor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", nargs="?", type=read_table, help="with the target in the last column")
parser.add_argument(
    "--hidden", type=int, nargs="+", default=[32], help="units in each hidden layer"
)
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()

if arguments.csv is None:
    X, y = load_diabetes(return_X_y=True, scaled=False)
else:
    names, table = arguments.csv
    X, y = table[:, :-1], table[:, -1]
    print(f"Predicting {names[-1]!r} from {X.shape[1]} columns")

X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
start = time.perf_counter()
model = MLPRegressor(arguments.hidden, device=arguments.device, random_state=0).fit(
    X_train, y_train
)
seconds = time.perf_counter() - start

print(f"{len(X_train):,} rows, {model.n_iter_} LM iterations on {model.device_}, {seconds:.2f} s")
print(f"Test RMSE: {root_mean_squared_error(y_test, model.predict(X_test)):.4g}")
print(f"Predicting the mean would give: {np.sqrt(np.mean((y_test - y_train.mean()) ** 2)):.4g}")
