import numpy as np
from river import drift

from driftrec.tuner.drift import PageHinkley


def test_page_hinkley_fires_when_rivers_does():
    random = np.random.default_rng(0)
    alarms = 0
    for rise in random.uniform(-2, 3, 100):
        ours = PageHinkley(tolerance=0.65, threshold=7.5)
        rivers = drift.PageHinkley(min_instances=1, delta=0.65, threshold=7.5, alpha=1, mode="up")
        for value in random.normal(size=80) + np.repeat([0, rise], 40):
            rivers.update(value)
            assert ours.update(value) == rivers.drift_detected
            if rivers.drift_detected:
                alarms += 1
                break
    assert 20 < alarms < 80
