"""A kernel is given arguments of ever new types. It must never run code that was compiled for others."""

import sys

import numpy as np
import pytest
from runtime.reporting_kernels import Pair, gamma, store, total


def test_arrays_of_each_type_shape_and_layout_are_read_as_numpy_reads_them():
    numbers = np.arange(24)
    square, frozen = numbers.reshape(4, 6), np.frombuffer(numbers.tobytes(), np.longlong)
    arrays = [numbers, numbers.astype(np.float64), numbers[::-3], square, square.T[1:], frozen, numbers[:0]]
    for values in arrays * 2:
        assert total(values, None) == (values.sum(), values.size)


def test_numbers_of_each_type_keep_their_values():
    for extra in (1, 2.5, np.int32(-3), np.float32(0.25), None, 2**40) * 2:
        assert total(np.ones(2), extra) == (2 + (extra or 0), 2)
    with pytest.raises(OverflowError):
        total(np.ones(2), 2**63)
    with pytest.raises(TypeError, match="cannot take a str"):
        total(np.ones(2), "1")


@pytest.mark.parametrize("fields", [("value", "stored"), ("stored", "value")])
@pytest.mark.parametrize("places", [(1, 3), (0, 1, 2)])
def test_records_are_read_and_written_by_name_and_no_reference_is_kept(fields, places):
    pair = Pair(np.zeros(4, np.int64), np.zeros(2, [(name, np.int64) for name in fields])[1])
    pair.at["value"] = 7
    references = [sys.getrefcount(part) for part in (pair, *pair)]
    assert store(pair, places) is None
    assert pair.values.tolist() == [7 if place in places else 0 for place in range(4)]
    assert pair.at["stored"] == len(places)
    assert [sys.getrefcount(part) for part in (pair, *pair)] == references


def test_the_bounds_checks_of_these_tests_raise():
    pair = Pair(np.zeros(4, np.int64), np.zeros(1, [("value", np.int64), ("stored", np.int64)])[0])
    with pytest.raises(IndexError, match="out of bounds"):
        store(pair, (1, 4))


def test_a_kernel_that_would_crash_without_numba_is_not_compiled():
    with pytest.raises(TypeError, match="calls numba_gamma"):
        gamma(1.5)
