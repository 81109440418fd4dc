"""Random draws that depend on a key and a number alone, so that a restart repeats them."""

import hashlib
from typing import Any

import numpy as np

from driftrec.compute.jit import formula


def random_key(random_seed: int, purpose: str) -> int:
    """A key for `uniform` and `scramble`, with room to add event numbers to it."""
    return int.from_bytes(hashlib.sha256(f"{random_seed} {purpose}".encode()).digest()[:7])


@formula
def scramble(key: Any) -> np.uint64:
    """64 well-mixed bits that depend on `key` alone (the SplitMix64 finaliser)."""
    bits = np.uint64(key) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@formula
def uniform(key: Any, number: Any) -> float:
    """The `number`th draw from [0, 1) of the sequence that `key` names."""
    return float(np.int64(scramble(np.uint64(key) + np.uint64(number)) >> np.uint64(11))) * 2.0**-53
