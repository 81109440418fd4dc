import threading

from driftrec.consumers.trainer import Trainer
from driftrec.demo.broker import EmbeddedCluster
from driftrec.demo.pipeline import Pipeline
from driftrec.queries.queries import Queries
from driftrec.sources import open_source
from infra.services.commands import eventually
from tests.support.servers import settings_with


def test_the_stream_waits_until_all_is_ready_and_its_genres_follow_the_drifts():
    settings = settings_with({"task": "rating", "generator.chunks": 3, "generator.drift_every": 1})
    source = open_source("synthetic", settings, endless=True)
    cluster = EmbeddedCluster()
    trainer = Trainer(settings, cluster, "ratings", None)
    ready = threading.Event()
    with Pipeline(trainer, cluster, "ratings", source, 1e9, ready) as pipeline:
        loop = eventually(lambda: trainer.status.loop, seconds=300)
        eventually(lambda: len(loop.catalogue) == 500)
        trainer.stop.wait(0.3)
        assert (pipeline.is_flowing, loop.counts.events) == (False, 0)
        ready.set()
        eventually(lambda: pipeline.finished)
    assert pipeline.report.events == 6000
    *_, (_, genres) = source.drifting.genres()
    titles = source.drifting.titles()
    for item in map(Queries(loop).item, genres):
        assert item.title == titles[item.item].title
        assert list(item.categories) == genres[item.item].categories
