"""Entry-by-entry arithmetic that several formulas, and callers of `Backend.map`, share."""


def unchanged(x: float) -> float:
    return x


def product(x: float, y: float) -> float:
    return x * y


def total(x: float, y: float) -> float:
    return x + y


def difference(x: float, y: float) -> float:
    return x - y


def add_product(x: float, factor: float, y: float) -> float:
    return x + factor * y


# These two branch, so they are for compiled formulas only.


def signum(x: float) -> float:
    return 1.0 if x > 0 else -1.0 if x < 0 else 0.0


def clip(x: float, low: float, high: float) -> float:
    return low if x < low else high if x > high else x  # Written so that NaN survives.
