"""A histogram is counted in the values' own dtype, and has the bits that numpy gives in float64."""

import numpy as np
import pytest

from tests.support.pictures import logged

DTYPES = ["float16", "float32", "float64", "int16", "int32", "int64", "uint8"]


def check(values, **options):
    data = logged("histogram", values, **options).data
    wide = values[np.isfinite(values)].astype(np.float64)
    assert data["counts"] == np.histogram(wide, data["edges"])[0].tolist()
    assert (data["min"], data["max"], data["nonfinite"]) == (wide.min(), wide.max(), values.size - wide.size)
    assert (data["sum"], data["sum_squares"]) == (wide.sum(), np.square(wide).sum())


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    values = np.random.default_rng(0).uniform(0, 250, 65536).astype(dtype)
    check(values)
    check(values + np.array(2**24 + 1).astype(dtype) if dtype in ("int32", "int64") else values[:1])


@pytest.mark.parametrize("edges", [[-0.3, 0.1, 0.5, 0.7], [-1e300, -1e-50, 1e-50, 1e300], [0, 1, 2]])
def test_the_float32_values_on_each_side_of_an_edge(edges):
    with np.errstate(over="ignore"):
        near = np.array(edges, np.float32)
        values = np.concatenate([near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf), near[:1] * np.nan])
    check(values, bins=edges)
