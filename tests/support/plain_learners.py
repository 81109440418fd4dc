"""The rating learners in plain numpy: one event at a time, in float64, with no kernel's code.

They take a real learner's prior and first shared rows, so default settings may change freely.
"""

import numpy as np

from driftrec.models.head import BIAS, COUNT, HEAD
from driftrec.models.rating import kalman_layout as names
from driftrec.tables.rows import VOID


def uniform(key):
    bits = (key + 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * factor % 2**64
    return ((bits ^ bits >> 31) >> 11) / 2**53


def ends_block(number):
    length = max((2**n for n in range(8) if 16 * 2**n <= number), default=1)
    return (number + 1) % length == 0


class Plain:
    def __init__(self, learner):
        self.settings, self.key = learner.settings, learner.key
        self.users, self.items = learner.users.used.astype(float), learner.items.used.astype(float)
        self.new_user, self.new_item, *self.scatters, rates = learner.prior.astype(float)
        self.mature = rates[0]
        self.block = []

    def learn(self, events, first):
        predictions = np.zeros(len(events))
        for index, event in enumerate(events.view(np.recarray)):
            if event.user != VOID:
                user, item = self.users[event.user], self.items[event["item"]]
                key = self.key + (first + index) * 8192
                self.start(user, self.new_user, self.scatters[0], key)
                self.start(item, self.new_item, self.scatters[1], key + 4096)
                prediction = self.observe(user, item, float(event.target))
                predictions[index] = np.clip(prediction, event.low, event.high)
                user[COUNT] += 1
                item[COUNT] += 1
            if event.past_user != VOID and self.items[event.past_item, COUNT] < self.mature:
                rows = self.users[event.past_user], self.items[event.past_item]
                self.rehearse(*rows, float(event.past_target))
            if ends_block(first + index):
                self.end_block()
                self.block = []
        return predictions

    def start(self, row, centre, scatter, key):
        if row[COUNT] == 0:
            draws = np.array([uniform(key + column) for column in range(len(row))])
            row[:] = centre + scatter * 12**0.5 * (draws - 0.5)


class PlainSgd(Plain):
    def __init__(self, learner):
        super().__init__(learner)
        self.mean = 0 if self.settings.biases else -3
        self.bias_rate = 0.5 * self.settings.biases

    def descend(self, user, item, target, weight):
        p, q = user[HEAD:].copy(), item[HEAD:].copy()
        rate, l2 = self.settings.learning_rate, self.settings.l2
        estimate = self.mean + user[BIAS] + item[BIAS] + p @ q
        error = target - estimate
        rate = weight * min(rate, 1 / (p @ p + q @ q + 2 * self.bias_rate + l2))
        user[BIAS] += rate * self.bias_rate * error
        item[BIAS] += rate * self.bias_rate * error
        user[HEAD:] += rate * (error * q - l2 * p)
        item[HEAD:] += rate * (error * p - l2 * q)
        return estimate

    def observe(self, user, item, target):
        estimate = self.descend(user, item, target, 1)
        self.block.append(target - estimate)
        return estimate

    def rehearse(self, user, item, target):
        self.descend(user, item, target, self.settings.rehearsal)

    def end_block(self):
        self.mean += 1e-3 * self.bias_rate * sum(self.block)


def follow(row, at, value, rate):
    row[at] += rate * (value - row[at])


class PlainKalman(Plain):
    def __init__(self, learner):
        super().__init__(learner)
        # Sixteen rows of input weights, the direct weights and the output weights.
        self.network = learner.shared.used[:18].astype(float)
        self.squares = np.zeros_like(self.network)
        self.drifts = learner.shared.used[names.DRIFTS, 0]
        self.trend, self.mean_popularity, self.mean_square, self.age = np.zeros(4), 0, 1, 0
        size = (len(self.new_user) - HEAD) // 3
        self.means, self.variances, self.centres = (
            slice(HEAD + plane * size, HEAD + (plane + 1) * size) for plane in range(3)
        )

    def noise(self, user, item):
        noisiness = 1 + 0.8 * user[names.USER_ERROR] + 0.6 * item[names.ITEM_ERROR]
        return self.settings.observation_noise * self.mean_square * max(noisiness, 0.2)

    def pull(self, taste, variance):
        return np.clip(1 - taste / 1.6, 0, 2) / max(variance, 1)

    def lasting(self, user, item, second_order):
        """The estimate without what passes, and what it is made of."""
        popularity = item[names.ITEM_POPULARITY] - self.mean_popularity
        novelty = 2 / (2 + item[COUNT])
        quality = item[BIAS] + self.trend[1] * popularity + self.trend[2] * novelty
        p, q, vp, vq = (row[at] for at in (self.means, self.variances) for row in (user, item))
        q = q - user[self.centres]
        variance = vp @ q**2 + vq @ p**2 + second_order * vp @ vq
        estimate = self.trend[0] + user[BIAS] + quality + p @ q
        estimate += user[names.QUALITY_SLOPE] * quality + user[names.POPULARITY_SLOPE] * popularity
        return estimate, popularity, novelty, quality, p @ q, variance

    def observe(self, user, item, target):
        mood, noise = names.MOOD, self.settings.process_noise
        for row, prior in ((user, self.new_user), (item, self.new_item)):
            if row[names.DRIFTS_MET] != self.drifts:
                row[names.DRIFTS_MET] = self.drifts
                for at in (BIAS + 1, self.variances):
                    row[at] += self.settings.drift_noise * (prior[at] - row[at])
        user[mood] *= 0.78
        user[mood + 1] = 0.78**2 * user[mood + 1] + (1 - 0.78**2) * 0.04 * self.mean_square
        estimate, popularity, item_novelty, quality, taste, variance = self.lasting(
            user, item, 0.15
        )
        choice = self.pull(taste, variance)
        user_novelty = 5 / (5 + user[COUNT])
        estimate += user[mood] + self.trend[3] * user_novelty
        heads = [  # row, its prior, column, gradient, process noise
            (item, self.new_item, BIAS, 1 + user[names.QUALITY_SLOPE], 0.03 * noise),
            (user, self.new_user, BIAS, 1, 2 * noise),
            (user, self.new_user, names.QUALITY_SLOPE, quality, noise),
            (user, self.new_user, names.POPULARITY_SLOPE, popularity, noise),
            (user, self.new_user, mood, 1, 0),
        ]
        variance += sum(row[at + 1] * gradient**2 for row, _, at, gradient, _ in heads)
        features = np.hstack(
            [
                [1, popularity, item_novelty, user_novelty, estimate, variance, quality, taste],
                user[mood],
                user[[names.USER_MEAN, names.USER_RECENT]] - estimate,
                user[[names.USER_SPREAD, names.USER_ERROR]],
                [item[names.ITEM_ERROR], user[names.USER_QUALITY], item[names.ITEM_AUDIENCE]],
            ]
        )
        hidden = np.maximum(features @ self.network[:16], 0)
        prediction = estimate + features @ self.network[16] + hidden @ self.network[17]

        error = target - estimate
        spread = self.noise(user, item) + variance

        def update(row, prior, means, variances, gradient, regained, share=1, pull=0):
            gain = row[variances] * gradient
            row[means] += gain * (share * error / spread + pull)
            row[variances] += regained * (prior[variances] - row[variances]) - gain**2 / spread

        p, offset = user[self.means].copy(), item[self.means] - user[self.centres]
        pull = 0.12 * choice * 75 / (75 + user[COUNT])
        update(user, self.new_user, self.means, self.variances, offset, noise, 0.72, pull)
        youth = 500 / (500 + item[COUNT])
        pull = 0.85 * choice * youth**2
        update(item, self.new_item, self.means, self.variances, p, 0.15 * noise, 0.62, pull)
        user[self.centres] += (user_novelty / 7.5 + 0.0033) * offset
        for row, prior, at, gradient, regained in heads:
            update(row, prior, at, at + 1, gradient, regained)
        company = 0.37 * user[names.USER_RECENT] + 0.15 * (user[names.USER_QUALITY] - quality)
        item[BIAS] += item[BIAS + 1] * youth * company

        user_rate, item_rate = 0.2 * user_novelty + 0.002, 0.5 * item_novelty + 0.001
        follow(user, names.USER_SPREAD, abs(target - user[names.USER_RECENT]) - 0.7, 0.2)
        follow(user, names.USER_RECENT, target, 0.25 + 2 * user_rate)
        follow(user, names.USER_QUALITY, quality, 0.25 + 2 * user_rate)
        follow(user, names.USER_MEAN, target, user_rate)
        follow(user, names.USER_ERROR, abs(error) - 0.7, user_rate + 0.02)
        follow(item, names.ITEM_ERROR, abs(error) - 0.7, item_rate / 2)
        follow(item, names.ITEM_AUDIENCE, user[BIAS], item_rate)
        item[names.ITEM_POPULARITY] += item_novelty / 4
        self.block.append((features, hidden, error, target - prediction))
        return prediction

    def rehearse(self, user, item, target):
        estimate, *_, taste, variance = self.lasting(user, item, 0)
        pull = 0.5 * self.pull(taste, variance) * (500 / (500 + item[COUNT])) ** 2
        variance += user[BIAS + 1] + item[BIAS + 1]
        spread = self.noise(user, item) + variance
        step = self.settings.rehearsal * (0.8 * (target - estimate) / spread + pull)
        item[self.means] += item[self.variances] * user[self.means] * step

    def end_block(self):
        count = len(self.block)
        columns = [np.array([note[n] for note in self.block]) for n in range(4)]
        features, hidden = (column.reshape(count, 16) for column in columns[:2])
        errors, final_errors = columns[2:]
        self.age += count
        early = 1 / (self.age + 10)
        rate, x = 4e-4 + 0.3 * early, features[:, :4]
        self.trend += rate * (errors @ x) / (1 + 2 * rate * (x**2).sum(0))
        self.mean_popularity += (early + 5e-4) * features[:, 1].sum()
        self.mean_square += (early + 2e-4) * (errors**2 + 1e-4 - self.mean_square).sum()

        blame = (hidden > 0) * np.outer(final_errors, self.network[17])
        gradient = np.vstack([features.T @ blame, final_errors @ features, final_errors @ hidden])
        self.squares += (0.01 + 0.99 * count * early) * (gradient**2 + 1e-8 - self.squares)
        rate = 1e-4 + 5e-3 / (1 + self.age / 2e4) ** 0.5
        rate *= (count > 0) * (self.age / (self.age + 2048)) ** 0.5
        self.network += rate * np.c_[[4] * 16 + [1, 1]] * gradient / self.squares**0.5


PLAIN = {"kalman": PlainKalman, "sgd": PlainSgd}
