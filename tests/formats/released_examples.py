"""How the frozen files are sent and questioned, both by `freeze.py` and by the tests.

Only the documented interface is used, so that the release and today's code can both run this.
"""

import math
from dataclasses import asdict
from pathlib import Path

import pyarrow.parquet as pq
from confluent_kafka import Producer, TopicCollection
from confluent_kafka.admin import AdminClient, NewTopic

from infra.services.commands import Command, eventually

RELEASED = Path(__file__).parent / "released"

ERASED, ERASED_LATER, HIDDEN, UNHIDDEN = "u3", "u4", "é0", "é1"
USERS = ["u0", "u1", "u2", ERASED, ERASED_LATER, "u57", "nobody"]
ITEMS = [HIDDEN, UNHIDDEN, "é2", "é7", "é40", "unrated", "nothing"]

STATES = ["ratings", "clicks", "sgd", "seeded-rating", "seeded-ranking", "python"]
EVENT_MESSAGES = ["ratings", "bare", "foreign"]
CONTROL_MESSAGES = ["details", "hide", "unhide", "erase"]

_RANKING_WORDS = ("recall", "ndcg", "ranking")


def create_topic(brokers, topic):
    """Creates it and its control topic, and returns their ids."""
    admin = AdminClient({"bootstrap.servers": brokers})
    names = [topic, f"{topic}.driftrec"]
    for created in admin.create_topics([NewTopic(name, 1) for name in names]).values():
        created.result()

    def ids():
        answers = admin.describe_topics(TopicCollection(names))
        if any(answer.exception() for answer in answers.values()):
            return None
        return [str(answers[name].result().topic_id) for name in names]

    return eventually(ids)


def send(brokers, topic, messages):
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
    for message in messages:
        producer.produce(topic, message)
    assert producer.flush(60) == 0


def train(brokers, topic, state, *options):
    where = "--brokers", brokers, "--topic", topic, "--state", state
    return Command("train", *where, "--metrics-port", 0, "--json", *options)


def train_to_the_end(brokers, topic, state, *options):
    with train(brokers, topic, state, "--until-idle", *options) as trainer:
        return trainer.result(600)


def learn_later_events(model, folder):
    """Returns every twentieth prediction."""
    return _numbers(model.learn(pq.read_table(folder / "later.parquet"))[::20])


def facts(model):
    """The answers that do not depend on how items are ranked."""
    status = asdict(model.status())
    status["hyperparameters"] = _without_ranking(status["hyperparameters"])
    status["tuning"] = [task for task in status["tuning"] if task != "ranking"]
    predicted = model.predict(*pairs())._asdict() if status["rating_scale"] else {}
    return {
        "status": _without_ranking(status),
        "users": {user: asdict(model.user(user)) for user in USERS},
        "items": {item: asdict(model.item(item)) for item in ITEMS},
        "predicted": {name: _numbers(values) for name, values in predicted.items()},
    }


def lists(model):
    """The answers that do."""
    return {
        "status": asdict(model.status()),
        "for_users": {user: asdict(model.recommend(user, n=5)) for user in USERS},
        "for_recent": asdict(model.recommend(recent=["é2", "é7"], n=5)),
        "in_category": asdict(model.recommend("u0", categories=["Drama"], repeats=True)),
        "similar": {item: list(map(asdict, model.similar(item, n=5))) for item in ITEMS},
    }


def pairs():
    """Each of `USERS` with each of `ITEMS`, as two columns."""
    return [user for user in USERS for _ in ITEMS], ITEMS * len(USERS)


def _without_ranking(figures):
    return {
        name: value
        for name, value in figures.items()
        if not any(word in name for word in _RANKING_WORDS)
    }


def _numbers(values):
    return [None if math.isnan(value) else value for value in values.tolist()]
