"""The cards that the emulator can claim to be. It takes their figures, and never their speed."""

from dataclasses import dataclass, replace

KIB, GIB = 2**10, 2**30


@dataclass(frozen=True)
class Card:
    name: str
    architecture: int
    float64_ratio: int  # How many times slower float64 is than float32.
    n_multiprocessors: int
    shared_bytes: int  # On each multiprocessor.
    memory_bytes: int


T4 = Card("T4", 75, 32, 40, 64 * KIB, 16 * GIB)
RTX_3090 = Card("RTX 3090", 86, 64, 82, 100 * KIB, 24 * GIB)
RTX_4090 = Card("RTX 4090", 89, 64, 128, 100 * KIB, 24 * GIB)
RTX_5090 = Card("RTX 5090", 120, 64, 170, 100 * KIB, 32 * GIB)
H100 = Card("H100", 90, 2, 132, 228 * KIB, 80 * GIB)
CARDS = T4, RTX_3090, RTX_4090, RTX_5090, H100

# A workstation card, cut down so that small tests reach the paths for large data too.
USUAL = replace(RTX_4090, name="part of an RTX 4090", n_multiprocessors=2, memory_bytes=4 * GIB)
