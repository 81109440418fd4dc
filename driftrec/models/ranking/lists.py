"""Makes a list: sources, then the combiner. Scoring and serving both come here."""

from typing import NamedTuple

from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.ranking import bonuses, combiner, shortlist
from driftrec.models.ranking.combiner import Combiner, Network
from driftrec.models.ranking.embedding.formulas import Model
from driftrec.models.ranking.profiles import NOW, ProfileTables
from driftrec.models.ranking.rules import ANY, NEW, Rules, may_list
from driftrec.models.ranking.shortlist import (
    CONTENT,
    COVISITS,
    EMBEDDING,
    FEATURES,
    OWN_ITEMS,
    TRENDS,
    Shortlist,
    Subject,
)
from driftrec.models.ranking.sources import content, covisits, embedding, own, trends
from driftrec.models.ranking.sources.content import ContentTables
from driftrec.models.ranking.sources.covisits import CovisitTables
from driftrec.models.ranking.sources.trends import TrendTables
from driftrec.tables.stored import stored

SOURCES = {
    "covisits": covisits,
    "trends": trends,
    "embedding": embedding,
    "own": own,
    "content": content,
}

_STARTS = (COVISITS, TRENDS, EMBEDDING, OWN_ITEMS, CONTENT)
FEATURE_COLUMNS = {
    f"{name}_{feature}": column
    for (name, source), start in zip(SOURCES.items(), _STARTS, strict=True)
    for column, feature in enumerate(source.FEATURES, start)
}
_USER_FEATURES = (*own.USER_FEATURES, "covisit_strength", *trends.USER_FEATURES)
FEATURE_COLUMNS |= {f"user_{name}": column for column, name in enumerate(_USER_FEATURES, FEATURES)}
PRIOR = {
    FEATURE_COLUMNS[f"{name}_{feature}"]: weight
    for name, source in SOURCES.items()
    for feature, weight in source.PRIOR.items()
}
"""The direct weights that the combiner starts from, by column."""

_STRENGTH = len(own.USER_FEATURES)


class ListCombiner(Combiner):
    """The combiner of these sources. Their features' places are part of the stored format."""

    centre: Array = stored("centre", columns=FEATURE_COLUMNS)


class Uses(NamedTuple):
    """Which of the sources have a say."""

    covisits: bool
    trends: bool
    embedding: bool
    own: bool
    content: bool


class Tables(NamedTuple):
    """All that makes a list."""

    profiles: ProfileTables
    covisits: CovisitTables
    trends: TrendTables
    embedding: Model
    content: ContentTables
    network: Network
    shortlist: Shortlist
    uses: Uses


@formula
def _propose(tables: Tables, subject: Subject, rules: Rules, embedded: Array) -> None:
    """A user's own items have places of their own, so they push no new item off the shortlist."""
    into = tables.shortlist
    uses = tables.uses
    if uses.own:
        own.propose(subject, rules, into)
    if uses.covisits:
        covisits.propose(tables.covisits, rules, into)
    if uses.embedding:
        active = tables.trends.active[: len(embedded)]
        shortlist.add_best(into, rules, NEW, active, embedded, embedding.PROPOSALS)
    if uses.content:
        content.propose(tables.content, subject, rules, into)
    if uses.trends:
        trends.propose(tables.trends, subject, rules, into)


@kernel
def make_list(
    tables: Tables, rules: Rules, user: int, recent: Array, candidates: Array, number: int
) -> None:
    """Leave a scored shortlist in `tables`: of the `candidates`, or else of the proposals."""
    into = tables.shortlist
    histories = tables.profiles.histories
    shortlist.clear(into)
    subject = shortlist.make_subject(
        into, histories, user, recent, number, tables.profiles.clock[NOW]
    )
    covisits.walk(tables.covisits, histories, subject)
    active = tables.trends.active[: trends.active_count(tables.trends)]
    embedded = into.row_scores[1, : len(active)]
    best = embedding.scan(tables.embedding, subject, into.embedding_context, active, embedded)
    if len(candidates):
        for item in candidates:
            if may_list(rules, item, ANY):
                shortlist.add(into, item)
    else:
        _propose(tables, subject, rules, embedded)
    uses = tables.uses
    own.describe_user(subject, into.user_features)
    if uses.own:
        own.describe(subject, rules, into)
    if uses.covisits:
        covisits.describe(tables.covisits, into.items[: into.size[0]], into.features)
        into.user_features[_STRENGTH] = covisits.strength(tables.covisits)
    if uses.embedding:
        embedding.describe(tables.embedding, subject, best, into)
    if uses.content:
        content.describe(tables.content, subject, into)
    if uses.trends:
        trends.describe(tables.trends, subject, into)
        trends.describe_user(tables.trends, subject, into.user_features[_STRENGTH + 1 :])
    added = into.row_scores[0]
    bonuses.fill(subject, into, added)
    combiner.score(tables.network, into)
    for index in range(into.size[0]):
        into.scores[index] += added[index]
