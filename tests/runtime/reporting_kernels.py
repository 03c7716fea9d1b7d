"""Kernels that report what they were given."""

import math
from typing import NamedTuple

import numpy as np

from panewise.kernels.jit import kernel


class Pair(NamedTuple):
    values: np.ndarray
    at: np.void


@kernel
def total(values, extra):
    summed = 0.0 if extra is None else extra
    for value in values.flat:
        summed += value
    return summed, values.size


@kernel
def store(pair, places):
    for place in places:
        pair.values[place] = pair.at.value
        pair.at.stored += 1


@kernel
def gamma(number):
    return math.gamma(number)
