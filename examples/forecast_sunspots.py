"""Forecast yearly sunspot numbers: fit the years up to 1920, and test on those that follow.

Pass a CSV with a header line and the columns year and number, such as the `sunspots` data set of
statsmodels. With no argument, a simulated 11-year cycle stands in for it.
"""

import argparse

import numpy as np
import pandas as pd

from gpu_mlp import NARXRegressor

LAST_FITTED_YEAR = 1920
LAGS = 9
HORIZON = 5


def simulated_cycle():
    rng, field = np.random.default_rng(0), np.zeros(309)
    for t in range(2, len(field)):
        field[t] = 1.88 * np.cos(np.pi / 11) * field[t - 1] - 0.88 * field[t - 2] + rng.normal()
    return 1700 + np.arange(len(field)), 50 * (field / field.std()) ** 2


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", nargs="?")
given = parser.parse_args().csv
years, numbers, *others = (
    pd.read_csv(given, dtype=float).to_numpy().T if given else simulated_cycle()
)
first, last = LAST_FITTED_YEAR - 5 * LAGS, LAST_FITTED_YEAR + HORIZON
if others or (np.diff(years) != 1).any() or years[0] > first or years[-1] < last:
    parser.error(
        f"Expected two columns: consecutive years that span {first} to {last}, then numbers."
    )
n_fitted = np.searchsorted(years, LAST_FITTED_YEAR, "right")

# Nothing drives the series, so a long free run forgets its start. Train for the horizon instead.
model = NARXRegressor(LAGS, windows=(HORIZON,), random_state=0).fit(None, numbers[:n_fitted])

origins = np.arange(n_fitted, len(numbers) - HORIZON + 1)
forecasts = np.array([model.forecast(numbers[:origin], HORIZON) for origin in origins])
actual = numbers[origins[:, None] + np.arange(HORIZON)]
print("Sunspots" if given else "A simulated cycle", f"after {LAST_FITTED_YEAR}: RMSE")
print("years ahead    model    no change    the mean")
for step in range(HORIZON):
    guesses = forecasts[:, step], numbers[origins - 1], numbers[:n_fitted].mean()
    errors = [np.sqrt(np.mean((guess - actual[:, step]) ** 2)) for guess in guesses]
    print(f"{step + 1:11} {errors[0]:8.1f} {errors[1]:12.1f} {errors[2]:11.1f}")
print(f"The {HORIZON} years after {years[-1]:.0f}:", model.forecast(numbers, HORIZON).round())
