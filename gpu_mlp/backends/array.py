"""The type of data on a device. CuPy is optional, so there is no class to name."""

from typing import Any

type Array = Any  # A C-contiguous NumPy or CuPy array on the backend's device.
