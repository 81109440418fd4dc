"""The examples in docs/python.md, docs/catalogue.md and docs/api.md."""

import doctest
import json
import re
import shlex
from pathlib import Path

from driftrec.events.batch import make_batch
from driftrec.kafka.cluster import Cluster
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.support.servers import Writer, served

DOCS = Path(__file__).parents[2] / "docs"


def test_the_python_examples_print_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testfile(str(DOCS / "python.md"), False, optionflags=doctest.ELLIPSIS)
    assert result.attempted > 10
    assert not result.failed


def test_the_catalogue_examples_print_what_they_show():
    result = doctest.testfile(str(DOCS / "catalogue.md"), False)
    assert result.attempted > 5
    assert not result.failed


def test_the_http_examples_are_accepted_and_the_page_names_every_route(brokers, topic, tmp_path):
    (cluster := Cluster(brokers)).ensure_topic(topic)
    writer = Writer(open_blobs(tmp_path), topic=topic)
    writer.learn(make_batch(["1", "2", "2"], ["1", "260", "318"], [5.0, 3.0, 4.0]))
    text = (DOCS / "api.md").read_text()
    answers = []
    with served(writer.blobs, cluster, topic) as client:
        eventually(lambda: client.wait_until_ready().ask("status")["lag_messages"] is not None)
        for example in re.findall(r"^curl -sS (.*)", text, re.MULTILINE):
            url, *rest = shlex.split(example)
            options = dict(zip(rest[::2], rest[1::2], strict=True))
            response = client.request(
                options.get("-X", "POST" if options else "GET"),
                url.removeprefix("http://127.0.0.1:8000"),
                json=json.loads(options.get("--json", "null")),
            )
            answers.append(response.raise_for_status().json())
        routes = client.get("/openapi.json").json()["paths"]
        metrics = re.findall(r"TYPE (driftrec\w+)", client.get("/metrics").text)
    shown = json.loads(re.search(r"```json\n(.*)", text)[1])
    assert (list(answers[0]), list(answers[0]["items"][0])) == (
        list(shown),
        list(shown["items"][0]),
    )
    assert [name for name in [*routes, *metrics] if name.removesuffix("_created") not in text] == []
