"""What a backend raises for a device that cannot serve."""


class DeviceError(RuntimeError):
    """The device that was asked for cannot be used."""
