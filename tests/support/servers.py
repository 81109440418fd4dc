"""Small streams, stores and servers for the tests of serving."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import numpy as np

from driftrec.consumers.trainer import Trainer
from driftrec.events.batch import Kind, control_events, joined, make_batch
from driftrec.events.details import Details, detail_events
from driftrec.serving.server import serving
from driftrec.settings import make_settings
from driftrec.state.compatibility import recorded_settings
from driftrec.state.root import SavedState
from driftrec.store.format import Manifest
from driftrec.store.saving import Saver
from infra.services.commands import eventually

USERS, ITEMS, GENRES = 200, 120, ("Comedy", "Drama", "Horror", "Western")
ODD_IDS = (
    "a/b",
    "..",
    " two words ",
    "<img src=x onerror=alert(1)>",
    "%2F?&=#+",
    "é\0😀",
    "x" * 1024,
)


def tastes(events=6000, random_seed=0):
    """User u mostly picks items i of their own genre, i % 4 == u % 4, and rates those high."""
    random = np.random.default_rng(random_seed)
    users, items = random.integers(USERS, size=events), random.integers(ITEMS, size=events)
    own = random.random(events) < 0.85
    items[own] = (items - items % 4 + users % 4)[own]
    ratings = np.where(items % 4 == users % 4, 4, 1) + random.integers(2, size=events)
    names = np.char.add("u", users.astype(str)), np.char.add("i", items.astype(str))
    return make_batch(*names, ratings.astype(float), 1000 * np.arange(events))


def titles():
    details = [(f"i{n}", Details(f"Film {n}", [GENRES[n % 4]])) for n in range(ITEMS)]
    return detail_events(details, at=0)


def hide(*items):
    return control_events(Kind.HIDE, items=items)


def settings_with(changes=None):
    return make_settings({"tuner.enabled": False}, changes or {})


class Writer:
    """Learns and checkpoints as a trainer does, without Kafka."""

    def __init__(self, blobs, changes=None, topic="ratings"):
        settings = settings_with(changes)
        self.blobs, self.state = blobs, SavedState(settings)
        assert blobs.acquire()
        manifest = Manifest(topic=topic, settings=recorded_settings(settings))
        self.saver = Saver(blobs, self.state, manifest)

    def learn(self, *batches):
        self.state.loop.process(joined(list(batches)))
        self.saver.save()
        return self


class Client(httpx2.Client):
    def __init__(self, url):
        super().__init__(base_url=url, trust_env=False, timeout=120)

    def ask(self, path, **parameters):
        response = self.get(f"/v1/{path}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def listed(self, path="recommendations", **parameters):
        return [each["item"] for each in self.ask(path, **parameters)["items"]]

    def wait_until_ready(self):
        eventually(lambda: self.get("/readyz").status_code == 200)
        return self


@contextmanager
def served(*arguments, **more):
    with serving(*arguments, **more) as url, Client(url) as client:
        yield client


@contextmanager
def training(blobs, cluster, topic, changes=None):
    trainer = Trainer(settings_with(changes), cluster, topic, blobs)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(trainer.run)
        try:
            yield trainer
        finally:
            trainer.stop.set()
            running.result()
