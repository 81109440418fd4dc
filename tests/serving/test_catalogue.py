"""The catalogue from a file and over HTTP, through Kafka and a trainer, to a replica."""

import json

from typer.testing import CliRunner

from driftrec.cli import app
from driftrec.errors import DriftrecError
from driftrec.kafka.topics import control_topic
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.support.servers import served, training

QUICK = {"checkpoint.interval": 0.1}


def test_attributes_and_hides_reach_a_replica(cluster, brokers, topic, tmp_path):
    (file := tmp_path / "items.csv").write_text("item,title,price,brand\na,Mug,4.5,x\nb,Pen,1,y\n")
    load = ["items", str(file), f"--brokers={brokers}", f"--topic={topic}", "--json"]
    assert isinstance(CliRunner().invoke(app, load).exception, DriftrecError)
    assert not cluster.facts(control_topic(topic))
    cluster.ensure_topic(topic)
    assert json.loads(CliRunner().invoke(app, load).stdout) == {"items": 2}

    blobs = open_blobs(tmp_path / "state")
    with training(blobs, cluster, topic, QUICK), served(blobs, cluster, topic) as client:
        client.wait_until_ready()
        eventually(
            lambda: client.ask("items", item="a")["attributes"] == {"price": 4.5, "brand": "x"}
        )

        def describe(attributes):
            body = json.dumps({"items": [{"item": "a", "attributes": attributes}]})
            return client.post(
                "/v1/items", content=body, headers={"Content-Type": "application/json"}
            )

        for bad in ({"a": {"b": 1}}, {"a": float("inf")}, {"a": "\ud800"}, {"categories": "x"}, []):
            assert describe(bad).status_code == 422, bad
        assert describe({"brand": None, "region": ["DE"], "sale": True}).status_code == 202
        many = [f"a long id, of item {n:05}" for n in range(10_000)]
        assert client.put("/v1/hidden?item=b", json={"items": many}).json() == {"accepted": 10_001}
        assert client.request("DELETE", "/v1/hidden", json={"items": many[3:]}).status_code == 202
        eventually(lambda: client.ask("hidden")["total"] == 4)
        assert client.ask("hidden", n=3)["items"] == many[:3]
        assert client.ask("hidden", n=3, after=many[2])["items"] == ["b"]
        shown = client.ask("items", item="a")
    assert shown["title"] == "Mug"
    assert shown["attributes"] == {"price": 4.5, "region": ["DE"], "sale": True}
