from itertools import islice

import numpy as np
import pytest

from driftrec.events.batch import joined
from driftrec.events.details import MAX_CATEGORIES, read_details
from driftrec.generator.catalogue import SyntheticCatalogue
from driftrec.generator.settings import PRESETS, GeneratorSettings
from driftrec.generator.stream import SyntheticStream
from driftrec.settings import make_settings
from driftrec.sources import open_source

SMALL = {"users": 20, "items": 100, "chunks": 20, "drift_every": 2, "noise": 0, "rounding": False}


def small_source(**more):
    changes = {f"generator.{name}": value for name, value in SMALL.items()}
    return open_source("synthetic", make_settings(changes), **more)


def test_a_users_genres_explain_every_rating_before_and_after_drifts():
    source = small_source(endless=True)
    halves = (half for batch in source for half in (batch[:1000], batch[1000:]))
    described = list(source.with_details(halves))
    assert [len(details) for details, _ in described] == [100, 0] * 10
    assert joined([batch for _, batch in described]).equals(joined(list(small_source())))
    earlier = set()
    for (details, _), batch in zip(described[::2], source, strict=True):
        texts = zip(details["item"].to_pylist(), details["user"].to_pylist(), strict=True)
        genres = {item: read_details(text).categories for item, text in texts}
        names = set().union(*genres.values())
        assert (len(names), len(names - earlier)) == (6, 3 if earlier else 6)
        earlier = names
        own = [event for event in batch.to_pylist() if event["user"] == "u0"]
        has = np.array([[name in genres[event["item"]] for name in names] for event in own])
        shares = has / has.sum(1, keepdims=True).clip(1)
        overlaps = (np.array([event["rating"] for event in own]) - 1) / 4
        taste = np.linalg.lstsq(shares, overlaps)[0].round()
        np.testing.assert_allclose(shares @ taste, overlaps, atol=1e-9)


def test_a_resumed_stream_gets_the_genres_of_its_period():
    source = small_source(endless=True)
    whole = [details for details, _ in source.with_details(source)]
    resumed = source.with_details(source.events.from_event(9000), skipped=9000)
    assert [details for details, _ in resumed] == whole[2:]


def test_only_a_watched_stream_without_a_catalogue_of_its_own_gets_names():
    assert len(small_source(endless=True).catalogue) == 100
    for source in (small_source(), small_source(endless=True, items="none")):
        assert not len(source.catalogue)
        assert not any(len(details) for details, _ in source.with_details(source))


@pytest.mark.parametrize(
    "settings",
    [*PRESETS.values(), GeneratorSettings(users=9, items=6000, features=700, max_features=700)],
)
def test_titles_differ_and_so_do_the_names_of_features(settings):
    stream = SyntheticStream(settings)
    catalogue = SyntheticCatalogue(stream)
    assert len({each.title for each in catalogue.titles().values()}) == settings.items
    periods = zip(catalogue.genres(), stream.periods(), strict=True)
    for (_, genres), (_, graph) in islice(periods, 4):
        counts = [len(set(each.categories)) for each in genres.values()]
        assert counts == graph.item_edges.sum(0).clip(max=MAX_CATEGORIES).tolist()
