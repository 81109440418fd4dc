"""Made-up films for a stream of ratings. An item's genres are its features, so they drift too."""

from collections.abc import Iterator

import numpy as np

from driftrec.events.details import MAX_CATEGORIES, Details
from driftrec.generator.graph import FeatureGraph
from driftrec.generator.stream import SyntheticStream

MOST_ITEMS = 100_000
"""Each drift describes every item again, so a larger stream goes without names."""

_ADJECTIVES = """
    Amber Ancient Bitter Borrowed Brave Bright Broken Burning Careless Copper Crimson Crooked
    Distant Drifting Early Electric Empty Endless Faded Fearless Final Floating Forgotten Frozen
    Gentle Gilded Golden Hidden Hollow Humble Invisible Iron Little Lonely Lucky Midnight Narrow
    Northern Painted Paper Patient Quiet Restless Secret Silent Sleeping Stolen Velvet Wandering
    Wooden
""".split()  # noqa: SIM905
_NOUNS = """
    Anchor Attic Avenue Balloon Bridge Canyon Carnival Castle Circus Clock Comet Compass Desert
    Engine Ferry Forest Fountain Garden Glacier Harbour Harvest Horizon Island Journey Kingdom
    Ladder Lantern Letter Library Lighthouse Market Meadow Mirror Mountain Orchard Parade Piano
    Promise Railway River Season Shadow Signal Station Summer Tower Umbrella Valley Voyage Window
""".split()  # noqa: SIM905
_GENRES = """
    Comedy Western Horror Romance Sci-Fi Crime Musical Fantasy Thriller Animation War Mystery
    Adventure Drama Sport Documentary Spy Family Noir Action History Satire Heist Nature
""".split()  # noqa: SIM905
_STYLES = """
    Classic Indie Epic Dark Cosy Teen Urban Rural Gothic Surreal Silent Cult Period Space Arctic
    Tropical Political Courtroom Holiday Retro Road Seafaring Campus
""".split()  # noqa: SIM905


def _numbered(name: str, round_: int) -> str:
    return f"{name} {round_ + 1}" if round_ else name


def _title(number: int) -> str:
    sequel, pair = divmod(number, len(_ADJECTIVES) * len(_NOUNS))
    adjective, noun = divmod(pair, len(_NOUNS))
    return _numbered(f"The {_ADJECTIVES[adjective]} {_NOUNS[noun]}", sequel)


def _genre(number: int) -> str:
    """The plain genres come first, then each in every style, and then all that with numbers."""
    rest, genre = divmod(number, len(_GENRES))
    round_, style = divmod(rest, 1 + len(_STYLES))
    name = f"{_STYLES[style - 1]} {_GENRES[genre]}" if style else _GENRES[genre]
    return _numbered(name, round_)


class SyntheticCatalogue:
    """The titles and genres of a stream's items. It has no effect on the events.

    >>> from driftrec.generator.settings import PRESETS
    >>> catalogue = SyntheticCatalogue(SyntheticStream(PRESETS["demo"]))
    >>> periods = catalogue.genres()
    >>> [next(periods)[0].stop, next(periods)[0].stop]
    [600000, 1200000]
    """

    def __init__(self, stream: SyntheticStream) -> None:
        self._stream = stream
        settings = stream.settings
        self._ids = [f"i{item}" for item in range(settings.items)]
        grows = settings.features_added > settings.features_removed
        most_features = settings.max_features if grows else settings.features
        # A name comes back only when the feature that had it has been gone for a drift.
        self._name_count = max(most_features + settings.features_added, len(_GENRES))

    def titles(self) -> dict[str, Details]:
        """No two are the same."""
        random = np.random.default_rng(self._stream.random_seed)
        numbers = random.permutation(max(len(self._ids), len(_ADJECTIVES) * len(_NOUNS)))
        titles = map(_title, numbers.tolist())
        return {item: Details(title) for item, title in zip(self._ids, titles, strict=False)}

    def genres(self, skipped: int = 0) -> Iterator[tuple[range, dict[str, Details]]]:
        """For each period between drifts from event `skipped` on, its events and items' genres."""
        for events, graph in self._stream.periods(skipped):
            yield events, self._genres_in(graph)

    def _genres_in(self, graph: FeatureGraph) -> dict[str, Details]:
        numbers = range(graph.eliminated, graph.eliminated + graph.features)
        names = np.array([_genre(number % self._name_count) for number in numbers])
        return {
            item: Details(categories=names[has_feature][-MAX_CATEGORIES:].tolist())
            for item, has_feature in zip(self._ids, graph.item_edges.T, strict=True)
        }
