"""river and Vowpal Wabbit, scored as driftrec is: predict, clip to the scale, then learn."""

import json
import math
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, TopicPartition
from river import optim, reco

# Factors, bias rate, latent rate, l2 and initial sd, from `python -m benchmarks.river_search`.
RIVER_BEST = {
    "ml-100k": (128, 0.0285, 0.0583, 0.0218, 0.0407),
    "ml-1m": (128, 0.0172, 0.04, 0.0138, 0.0341),
    "ml-latest-small": (128, 0.0352, 0.0721, 0.0152, 0.0289),
    "movietweetings": (128, 0.0534, 0.0559, 0.0172, 0.0222),
    "jester": (128, 0.00365, 0.00681, 0.0223, 0.0949),
    "paper-1": (128, 0.00843, 0.0884, 0.0034, 0.0474),
    "paper-2": (128, 0.00813, 0.0959, 0.00651, 0.0386),
}


def biased_mf(settings: tuple[float, ...], seed: int = 0) -> reco.BiasedMF:
    factors, bias_rate, latent_rate, l2, sd = settings
    return reco.BiasedMF(
        n_factors=int(factors),
        bias_optimizer=optim.SGD(bias_rate),
        latent_optimizer=optim.SGD(latent_rate),
        l2_latent=l2,
        latent_initializer=optim.initializers.Normal(sigma=sd, seed=seed),
        seed=seed,
    )


def prequential(model: reco.BiasedMF, events: Iterable[tuple], low: float, high: float) -> float:
    squares = count = 0
    for user, item, rating in events:
        squares += (min(max(model.predict_one(user, item), low), high) - rating) ** 2
        model.learn_one(user, item, rating)
        count += 1
    return math.sqrt(squares / count)


def _scale(table: pa.Table) -> tuple[float, float]:
    ratings = table["rating"].fill_null(1).to_numpy()
    return float(ratings.min()), float(ratings.max())


def _triples(table: pa.Table) -> Iterable[tuple]:
    for batch in table.to_batches():
        yield from zip(*(batch[n].to_pylist() for n in ("user", "item", "rating")), strict=True)


def river_rmse(table: pa.Table, settings: tuple[float, ...], seed: int = 0) -> float:
    with np.errstate(all="ignore"):
        error = prequential(biased_mf(settings, seed), _triples(table), *_scale(table))
    return error if math.isfinite(error) else math.inf


def river_consumer(
    brokers: str, topic: str, table: pa.Table, settings: tuple
) -> tuple[float, float]:
    """The usual consumer, on a topic that starts with `table`. Returns events a second and RMSE."""
    config = {
        "bootstrap.servers": brokers,
        "group.id": uuid.uuid4().hex,
        "fetch.queue.backoff.ms": 10,
    }
    consumer = Consumer(config)
    consumer.assign([TopicPartition(topic, 0, 0)])
    first = consumer.consume(1, 30)

    def polled() -> Iterable[tuple]:
        messages, left = first, len(table)
        while left:
            for message in messages:
                event = json.loads(message.value())
                yield event["user"], event["item"], event.get("rating", 1)  # a click
            left -= len(messages)
            messages = consumer.consume(min(left, 1000), 1)

    started = time.perf_counter()
    error = prequential(biased_mf(settings), polled(), *_scale(table))
    pace = len(table) / (time.perf_counter() - started)
    consumer.close()
    return pace, error


def write_vowpal_file(table: pa.Table, path: Path) -> None:
    with path.open("w") as file:
        file.writelines(f"{rating} |u {user} |i {item}\n" for user, item, rating in _triples(table))


def vowpal_wabbit(table: pa.Table, data: Path, options: str) -> tuple[float, float]:
    """Its own C++ driver on a file in its own format. Returns events a second and RMSE."""
    from vowpalwabbit import Workspace

    low, high = _scale(table)
    limits = f"--min_prediction {low} --max_prediction {high}"
    started = time.perf_counter()
    workspace = Workspace(arg_list=["--quiet", "-d", str(data), *f"{limits} {options}".split()])
    pace = len(table) / (time.perf_counter() - started)
    return pace, math.sqrt(workspace.get_sum_loss() / workspace.get_weighted_examples())
