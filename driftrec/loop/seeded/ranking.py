"""The network's part in ranking: one more source, which helps to order the head of a list."""

import numpy as np

from driftrec.compute.jit import Array
from driftrec.loop.seeded.blend import WEIGHTS
from driftrec.loop.seeded.member import Member
from driftrec.models.events import Events
from driftrec.models.neural.online.events import draw_negatives
from driftrec.models.neural.online.learner import NeuralRanker
from driftrec.models.ranking.ranker import Learned
from driftrec.models.ranking.ranks import DRIFTREC, HEAD_LENGTH, MISSED
from driftrec.tables.rows import VOID


class RankingMember(Member):
    """A seed's ranking network. The loss of a blend is the logarithm of the rank that it gives."""

    TASK = "ranking"
    LEARNER = NeuralRanker

    def learn(self, events: Events, item_rows: Array, learned: Learned) -> None:
        """Change the ranker's ranks in `learned` to those of the blend."""
        first, users, items, *_ = events
        outcomes = learned.outcomes
        examples = self.learner.events(np.where(outcomes["counts"], users, VOID), items, 0)
        draw_negatives(examples, item_rows, self.learner.key, first)
        self.recent.follow(examples)
        found = outcomes["ranks"][:, DRIFTREC]
        is_in_head = (found != MISSED) & (found <= HEAD_LENGTH)
        listed = np.flatnonzero(outcomes["counts"] & is_in_head & ~outcomes["is_arranged"])
        ranks, new_ranks = np.empty((2, len(listed), len(WEIGHTS)), np.int32)

        def rank(number: int, user_inputs: Array) -> None:
            start = number - first
            for place in range(*listed.searchsorted([start, start + len(user_inputs)])):
                index = listed[place]
                head = learned.heads[index]
                head = head[head["item"] != VOID]
                blends = self._blends(user_inputs[index - start], head["item"], head["score"])
                is_ahead = blends >= blends[:, head["item"] == items[index]]
                ranks[place] = np.count_nonzero(is_ahead, axis=1)
                new_ranks[place] = np.count_nonzero(is_ahead & head["is_new"], axis=1)

        def learn_part(part: Array, number: int) -> Array:
            return self.learner.learn(part, number, rank)

        self.tuner.learn(examples, users, items, first, learn_part)
        chosen = np.arange(len(listed)), self.blend.choose(first + listed, np.log2(ranks))
        outcomes["ranks"][listed, DRIFTREC] = ranks[chosen]
        outcomes["new_ranks"][listed, DRIFTREC] = new_ranks[chosen]
        self.review(first + len(users))

    def rerank(self, user: int, items: Array, scores: Array) -> tuple[Array, Array]:
        """Reorder the head of the ranker's list, and give it new scores."""
        if not self.weight or not len(items):
            return items, scores
        inputs, _ = self.learner.user_inputs(np.array([user]))
        blends = self._blends(inputs[0], items[:HEAD_LENGTH], scores[:HEAD_LENGTH])
        blend = blends[self.blend.choice]
        order = np.argsort(-blend, kind="stable")
        # Shifted, so that they still lie above those that follow.
        shifted = blend[order] - blend.min() + scores[len(order) - 1]
        return np.r_[items[order], items[HEAD_LENGTH:]], np.r_[shifted, scores[HEAD_LENGTH:]]

    def _blends(self, user_input: Array, items: Array, scores: Array) -> Array:
        """A row of scores for each weight."""
        own = np.nan_to_num(self.learner.score(user_input[None], items[None]))
        return scores + WEIGHTS[:, None] * (own - scores)
