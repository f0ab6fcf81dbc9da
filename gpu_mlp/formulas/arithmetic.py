"""Entry-by-entry arithmetic that several modules pass to `Backend.map`."""


def unchanged(x: float) -> float:
    return x


def product(x: float, y: float) -> float:
    return x * y


def difference(x: float, y: float) -> float:
    return x - y


def add_product(x: float, factor: float, y: float) -> float:
    return x + factor * y
