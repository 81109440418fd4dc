"""A kernel is compiled for each type of its arguments, and the ranker's take many seconds."""

import pytest

import driftrec
from driftrec.models.ranking.lists import make_list
from driftrec.models.ranking.stream import follow


@pytest.mark.parametrize("items", [0, 1, 2])
def test_a_tiny_state_needs_no_kernels_of_its_own(items, tmp_path):
    with driftrec.Recommender() as model:
        for item in range(items):
            model.learn("ann", item)
        model.recommend("ann")
        model.save(tmp_path / "state")
    with driftrec.Recommender.load(tmp_path / "state") as model:
        model.recommend("ann")
        model.learn("bob", ["x", "y", "z"])
        model.recommend("bob")
    assert len(follow.signatures) == len(make_list.signatures) == 1
