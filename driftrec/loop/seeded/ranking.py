"""The network's part in ranking: it helps to order the compiled ranker's shortlist."""

import numpy as np

from driftrec.compute.jit import Array
from driftrec.loop.seeded.blend import WEIGHTS
from driftrec.loop.seeded.member import Member
from driftrec.models.neural.online.events import draw_negatives
from driftrec.models.neural.online.learner import NeuralRanker
from driftrec.models.ranking.ranks import MISSED, SHORTLIST, RankedBatch
from driftrec.tables.rows import VOID


class RankingMember(Member):
    """The loss of a blend is the logarithm of the rank that it gives a shortlisted item."""

    TASK, LEARNER = "ranking", NeuralRanker

    def learn(
        self, users: Array, likers: Array, catalogue: Array, ranked: RankedBatch, first: int
    ) -> None:
        """Change the compiled ranker's ranks in `ranked` to those of the blend.

        `likers` are the `users`, with `VOID` wherever the item was not liked.
        """
        events = self.learner.events(likers, ranked.items, 0)
        draw_negatives(events, catalogue, self.learner.key, first)
        self.recent.follow(events)
        listed = np.flatnonzero(
            ranked.sampled & (ranked.ranks != MISSED) & (ranked.ranks <= SHORTLIST)
        )
        ranks = np.empty((len(listed), len(WEIGHTS)), np.int32)

        def rank(number: int, user_inputs: Array) -> None:
            start = number - first
            for place in range(*listed.searchsorted([start, start + len(user_inputs)])):
                index = listed[place]
                shortlist = ranked.shortlists[index]
                shortlist = shortlist[shortlist["item"] != VOID]
                blends = self._blends(
                    user_inputs[index - start], shortlist["item"], shortlist["score"]
                )
                chosen = blends[:, shortlist["item"] == ranked.items[index]]
                ranks[place] = np.count_nonzero(blends >= chosen, axis=1)

        def learn_part(part: Array, number: int) -> Array:
            return self.learner.learn(part, number, rank)

        self.tuner.learn(events, users, ranked.items, first, learn_part)
        choices = self.blend.choose(first + listed, np.log2(ranks))
        ranked.ranks[listed] = ranks[np.arange(len(listed)), choices]
        self.review(first + len(users))

    def rerank(self, user: int, items: Array, scores: Array) -> tuple[Array, Array]:
        """Reorder the first `SHORTLIST` of the ranker's best items, and give them new scores."""
        if not self.weight or not len(items):
            return items, scores
        inputs, _ = self.learner.user_inputs(np.array([user]))
        blend = self._blends(inputs[0], items[:SHORTLIST], scores[:SHORTLIST])[self.blend.choice]
        order = np.argsort(-blend, kind="stable")
        # Shifted, so that they still lie above those that follow.
        shifted = blend[order] - blend.min() + scores[len(order) - 1]
        return np.r_[items[order], items[SHORTLIST:]], np.r_[shifted, scores[SHORTLIST:]]

    def _blends(self, user_input: Array, items: Array, scores: Array) -> Array:
        """A row of scores for each weight."""
        own = np.nan_to_num(self.learner.score(user_input[None], items[None]))
        return scores + WEIGHTS[:, None] * (own - scores)
