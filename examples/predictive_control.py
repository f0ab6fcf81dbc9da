"""Identify a pendulum from noisy readings, then steer it by model-predictive control."""

import numpy as np
from scipy.optimize import least_squares

from gpu_mlp import NARXRegressor

MOST_TORQUE = 0.8
NOISE = 0.002
HORIZON = 12
MOVE_COST = 0.3  # Of a change in torque, against an error in angle.

rng = np.random.default_rng(0)


class Pendulum:
    """The plant. The controller sees only its readings."""

    angle = speed = 0.0

    def read(self):
        return self.angle + NOISE * rng.normal()

    def push(self, torque, seconds=0.3):
        self.speed += seconds * (torque - np.sin(self.angle) - 0.7 * self.speed)
        self.angle += seconds * self.speed


def record(torques):
    plant, angles = Pendulum(), []
    for torque in torques:
        angles.append(plant.read())
        plant.push(torque)
    return np.array(angles)


def plan_torques(model, past_torques, readings, target, guess):
    """The next torques, which minimise the predicted errors and the changes in torque."""
    n = model.max_lag_
    moves = MOVE_COST * (np.eye(HORIZON + 1) - np.eye(HORIZON + 1, k=-1))[1:]

    def inputs(plan):
        # The plan starts at the last reading. The run's final input has no effect within it.
        return np.r_[past_torques[len(past_torques) - n + 1 :], plan, 0]

    def residuals(plan):
        angles = model.simulate(inputs(plan), readings[-n:])
        return np.r_[angles[n:] - target, moves @ np.r_[past_torques[-1], plan]]

    def jacobian(plan):
        _, slopes = model.simulate_with_jacobian(inputs(plan), readings[-n:])
        return np.vstack([slopes[n:, n - 1 : -1], moves[:, 1:]])

    return least_squares(residuals, guess, jacobian, (-MOST_TORQUE, MOST_TORQUE), ftol=1e-3).x


u = rng.uniform(-MOST_TORQUE, MOST_TORQUE, 300).repeat(6)
y = record(u)
model = NARXRegressor(output_lags=2, input_lags=2, random_state=0).fit(u[:1500], y[:1500])
print(f"Free run on unseen data: R2 = {model.score(u[1500:], y[1500:]):.5f}")

plant, plan = Pendulum(), np.zeros(HORIZON)
torques, readings = [0.0] * model.max_lag_, [0.0] * model.max_lag_
for target in (0.7, -0.5, 0.2):
    for _ in range(20):
        readings.append(plant.read())
        plan = plan_torques(model, torques, readings, target, np.r_[plan[1:], plan[-1]])
        torques.append(plan[0])
        plant.push(plan[0])
    print(f"Target {target:+.3f} rad, reached {plant.angle:+.3f}")
