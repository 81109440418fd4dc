import numpy as np

from driftrec.loop.prequential import Loop
from driftrec.queries.status import make_history
from tests.support.servers import settings_with, tastes


def test_the_points_of_recall_do_not_crowd_at_the_start_and_cover_every_block():
    loop = Loop(settings_with({"task": "ranking"}))
    loop.process(tastes(60_000))
    curve = make_history(loop).recall_at_20
    blocks = loop.ranking.recall.blocks.latest()
    assert (blocks[:, 0] < 10_000).sum() > 20
    assert 2 < np.sum(np.array(curve.events) < 10_000) <= 12
    first = blocks[blocks[:, 0] <= curve.events[0]]
    _, _, weight, found, *_ = first.sum(0)
    assert np.isclose(curve.learner[0], found / weight)
