"""One pipeline, as docker-compose.yml starts it, with a restart behind it."""

import json
import math
import re
import time
from urllib.request import Request

import pytest
import yaml

from driftrec.kafka.cluster import Cluster
from driftrec.settings import make_settings
from driftrec.sources import synthetic_stream
from infra.services import ServiceUnavailableError
from infra.services.commands import eventually
from tests.support.deployment import ROOT, events_in, fetch, first_events
from tests.support.local_stack import LocalStack

PIPELINE = ("producer", "trainer", "api")
DASHBOARD = json.loads((ROOT / "infra/grafana/dashboards/driftrec.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
} | {annotation["name"]: annotation["expr"] for annotation in DASHBOARD["annotations"]["list"]}


def status(stack, api="api"):
    answer = fetch(f"{stack.url(api)}/v1/status")
    return json.loads(answer) if answer else {"events": 0, "drift_count": 0}


def values(stack, query):
    """The numbers that a panel would draw. A NaN is not drawn."""
    query = query.replace("$job", "driftrec").replace("$__rate_interval", "8s")
    now = time.time()
    found = stack.ask_prometheus("query_range", query=query, start=now - 900, end=now, step=2)
    numbers = (float(value) for series in found["result"] for _, value in series["values"])
    return list(filter(math.isfinite, numbers))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with LocalStack(tmp_path_factory.mktemp("stack"), SEARCH_BUDGET="1s", RATE="70000") as stack:
        try:
            stack.start_servers()
        except ServiceUnavailableError as error:
            pytest.skip(str(error))
        stack.up(*PIPELINE)
        stack.until(lambda: values(stack, "driftrec_events_total > 100000"))
        assert "Seeding with 50,000 events" in stack.log("trainer")
        for name in PIPELINE:
            stack.processes[name].terminate()
            stack.processes[name].wait()
        stack.up(*PIPELINE)
        stack.until(lambda: "Going on after" in stack.log("producer"))
        stack.until(lambda: "drift." in stack.log("trainer") and values(stack, QUERIES["Drifts"]))
        stack.processes["producer"].terminate()
        stack.processes["producer"].wait()
        stack.until(lambda: stack.healthy("trainer") and stack.healthy("api"))
        yield stack


def test_a_restart_carries_on_and_sends_no_event_twice(stack):
    assert stack.log("search") == ""
    assert "Seeding" not in stack.log("trainer")
    sent = events_in(Cluster(stack.kafka.address), "synthetic")
    assert sent.equals(first_events(synthetic_stream("demo", make_settings(), True), len(sent)))
    stack.until(lambda: status(stack)["events"] >= len(sent))
    learned = status(stack)
    assert (learned["events"], learned["rejected"]) == (len(sent), 0)
    assert learned["rmse"] < learned["baseline_rmse"]


def test_the_page_is_there_and_a_rating_comes_back(stack):
    api = stack.url("api")
    assert "<html" in fetch(api)
    body = json.dumps({"events": [{"user": "visitor", "item": "i1", "rating": 5}]}).encode()
    assert fetch(Request(f"{api}/v1/events", body, {"Content-Type": "application/json"}))
    stack.until(lambda: '"personal"' in fetch(f"{api}/v1/recommendations?user=visitor"))


@pytest.mark.parametrize("name", QUERIES)
def test_every_query_of_the_dashboard_has_an_answer(stack, name):
    # The API's health check is the demo's only steady traffic.
    eventually(lambda: values(stack, QUERIES[name]) or not stack.healthy("api"), seconds=60)
    assert values(stack, QUERIES[name])


def test_the_dashboard_offers_the_running_pipeline(stack):
    [variable] = DASHBOARD["templating"]["list"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert stack.ask_prometheus(f"label/{label}/values", **{"match[]": metric}) == ["driftrec"]


@pytest.fixture(scope="module")
def sharded(stack):
    """The profile, beside the first pipeline. It has no spare, and its producer has stopped."""
    stack.up("producer-shards", "trainer-a", "trainer-b", "api-shard-0", "api-shard-1")
    stack.until(lambda: status(stack, "api-shard-0")["events"] > 10_000)
    stack.processes["producer-shards"].terminate()
    stack.processes["producer-shards"].wait()
    return stack


def test_the_profile_of_shards_learns_each_event_and_serves_both(sharded):
    cluster = Cluster(sharded.kafka.address)
    sent = sum(len(events_in(cluster, "sharded", partition)) for partition in range(4))
    for api in ("api-shard-0", "api-shard-1"):
        sharded.until(lambda: status(sharded, api)["events"] == sent)  # noqa: B023
    sharded.until(lambda: sent in values(sharded, "sum(driftrec_events_total{shard!=''})"))
    assert values(sharded, QUERIES["Trainers A"].replace("$job", "driftrec-shards"))[-1] == 2
    assert set(values(sharded, "driftrec_shared_partitions")) == {0}


def test_the_alerts_are_loaded_and_watch_metrics_that_exist(stack, sharded):
    rules = (ROOT / "infra/prometheus/alerts.yml").read_text()
    watched = set(re.findall(r"driftrec_\w+", rules))
    stack.until(lambda: watched <= set(stack.ask_prometheus("label/__name__/values")))
    [group] = stack.ask_prometheus("rules")["groups"]
    assert len(group["rules"]) == len(yaml.safe_load(rules)["groups"][0]["rules"])
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
