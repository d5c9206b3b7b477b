"""Histograms that come counted already, as numpy's pair of counts and edges."""

import numpy as np
import pytest
import torch

import rankcast
from tests.support.pictures import Recorder, logged

X = np.random.default_rng(0).normal(size=500)


@pytest.mark.parametrize(
    "pair",
    [
        np.histogram(X, 10),
        np.histogram(X, [-9, -1, 0, 0.1, 9]),
        np.histogram([], 3),
        list(np.histogram(X, 1)),
        torch.histogram(torch.tensor(X), 7),
        ([1, 0, 2], [0, 1, 2, 4]),
    ],
)
def test_the_bins_are_kept(pair):
    rendered = logged("histogram", pair)
    assert (rendered.data["counts"], rendered.data["edges"]) == tuple(np.asarray(item).tolist() for item in pair)
    assert not rendered.hints


def test_two_arrays_that_are_no_such_pair_are_pooled():
    assert sum(logged("histogram", (X[:10], X[10:21])).data["counts"]) == 21


def test_a_density_is_refused():
    with pytest.raises(rankcast.InvalidRecord, match="leave out density"):
        logged("histogram", np.histogram(X, 10, density=True))


def test_ranks_add_up_and_different_edges_get_a_hint():
    run, edges = Recorder(), np.linspace(-4, 4, 9)
    for part in np.histogram(X[:100], edges), X[100:200], np.histogram(X[200:], edges):
        run.histogram("k", part, 0)
    rendered = run.render()
    assert (rendered.data["counts"], rendered.hints) == (np.histogram(X, edges)[0].tolist(), {})

    for part in ([4, 8], [0, 1, 2]), ([6], [2, 4]):
        run.histogram("k", part, 0)
    rendered = run.render()
    assert (rendered.data["counts"], rendered.data["edges"]) == ([12, 6], [0, 2, 4])
    assert "estimates" in rendered.hints["edges"]
