"""Avro as Confluent's serializer writes it, against a real Schema Registry."""

import base64
import io
import json
import threading
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import httpx2
import pytest
from confluent_kafka import Message
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from benchmarks.fuzz import fuzz
from driftrec.errors import UnavailableError
from driftrec.events.batch import numbers
from driftrec.events.input import InputSettings
from driftrec.events.wire.decoder import Decoder
from tests.support.topics import START, failure

LOGIN = "tester:made-up-for-the-registry"
MAPPING = {"user": "customer.id", "item": "sku", "rating": "review.stars", "timestamp": "at"}
FLAGS = [f"--set=input.{role}={path}" for role, path in MAPPING.items()]


def record(name, **fields):
    named = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": named}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name} | more


CUSTOMER = record("Customer", id="long")
FIELDS = {
    "customer": "Customer",
    "sku": "string",
    "review": ["null", record("Review", stars="float")],
    "at": logical("long", "timestamp-millis"),
}


@pytest.fixture(scope="module")
def client(registry_url):
    return SchemaRegistryClient({"url": registry_url})


@pytest.fixture(scope="module")
def register(client):
    """Registers a schema with those that it refers to, and returns its messages' first bytes."""

    def register(schema, *referred):
        references = []
        for each in referred:
            subject = uuid.uuid4().hex
            client.register_schema(subject, Schema(json.dumps(each), "AVRO"))
            references.append(SchemaReference(each["name"], subject, 1))
        number = client.register_schema(
            uuid.uuid4().hex, Schema(json.dumps(schema), "AVRO", references)
        )
        return b"\0" + number.to_bytes(4)

    return register


def avro(schema, value):
    data = io.BytesIO()
    fastavro.schemaless_writer(data, schema, value)
    return data.getvalue()


def decode(url, messages, envelopes=(), **settings):
    return Decoder(InputSettings(**settings, schema_registry=url)).decode(messages, envelopes)


def orders(client, stars, **more_fields):
    client.register_schema("customer", Schema(json.dumps(CUSTOMER), "AVRO"))
    text = json.dumps(record("Order", **FIELDS, **dict.fromkeys(more_fields, "string")))
    schema = Schema(text, "AVRO", [SchemaReference("Customer", "customer", 1)])
    serialise = AvroSerializer(client, schema, conf={"subject.name.strategy.type": "TOPIC"})
    order = {"customer": {"id": 7}, "sku": "a", "at": datetime.fromtimestamp(START, UTC)}
    context = SerializationContext("orders", MessageField.VALUE)
    return [serialise(order | more_fields | {"review": s and {"stars": s}}, context) for s in stars]


def test_schemas_that_evolve_and_refer_to_others(registry_url, client):
    good = orders(client, [4.5, None]) + orders(client, [2], shop="north")
    protobuf = Schema('syntax = "proto3"; message A { string a = 1; }', "PROTOBUF")
    bad = {
        good[0][:-3]: "unreadable Avro",
        b"\0" + client.register_schema("other", protobuf).to_bytes(4) + b"abc": "PROTOBUF",
        b"\0\0\1\0\0abc": "does not have it",
        b"\0\xff\0\0\0abc": "id cannot be read",
        b"\0": "id cannot be read",
    }
    batch, _, faults, *_ = decode(registry_url, [*good, *bad], **MAPPING)
    assert batch["user"].to_pylist()[:3] == ["7"] * 3
    assert batch["rating"].to_pylist()[:3] == [4.5, None, 2]
    assert set(numbers(batch["timestamp"][:3], 0)) == {1000 * START}
    assert all(reason in faults[index] for index, reason in enumerate(bad.values(), 3))


def test_a_union_of_references_has_the_records_name_as_its_type(registry_url, register):
    lines = {"type": "array", "items": record("Line", sku="string")}
    kinds = [
        record("shop.ProductViewed", user="long", sku="string"),
        record("shop.OrderCompleted", user="long", lines=lines),
        record("shop.Ping"),
    ]
    frame = register([kind["name"] for kind in kinds], *kinds)
    values = [{"user": 1, "sku": "a"}, {"user": 2, "lines": [{"sku": "b"}, {"sku": "c"}]}, {}]
    messages = [frame + avro(kinds, (k["name"], v)) for k, v in zip(kinds, values, strict=True)]
    batch, _, faults, interpreted, _ = decode(registry_url, messages, item="sku,lines.sku")
    assert (batch["item"].to_pylist(), faults) == (["a", "b", "c", None], {})
    assert batch["type"].to_pylist() == ["ProductViewed", *["OrderCompleted"] * 2, "Ping"]
    assert interpreted.passed_over.tolist() == [False, False, False, True]


def test_the_key_may_be_avro_and_the_ids_may_be_in_headers(registry_url, register):
    schema = record("Viewed", item="long")
    headers = [("__value_schema_id", register(schema)), ("__key_schema_id", register(CUSTOMER))]
    envelopes = [
        Message(key=avro(CUSTOMER, {"id": 1}), headers=headers),
        Message(key=register("string") + avro("string", "u"), headers=headers[:1]),
    ]
    messages = [avro(schema, {"item": 0})] * 2
    batch = decode(registry_url, messages, envelopes, user="@key.id,@key", type="@record").batch
    assert batch.select(["user", "item", "type"]).to_pydict() == {
        "user": ["1", "u"],
        "item": ["0", "0"],
        "type": ["Viewed", "Viewed"],
    }


def test_logical_types_are_read_and_odd_ones_do_not_cost_the_event(registry_url, register):
    user = uuid.uuid4()
    fields = {
        "user": logical("string", "uuid"),
        "item": "string",
        "rating": logical("bytes", "decimal", precision=3, scale=1),
    }
    odd = {"timestamp": logical("long", "timestamp-millis"), "session": fields["user"]}
    frame = register(record("Odd", **fields, **odd, note="string"))
    as_written = record("Odd", **fields, timestamp="long", session="string", note="bytes")
    value = {"user": user, "item": "i", "rating": Decimal("4.5")}
    value |= {"timestamp": 2**63 - 1, "session": "none", "note": b"\xff"}
    batch, _, faults, *_ = decode(registry_url, [frame + avro(as_written, value)])
    assert (tuple(batch.to_pylist()[0].values())[:3], faults) == ((str(user), "i", 4.5), {})


@pytest.mark.parametrize(
    ("extra", "harmless", "harmful"),
    [
        (["null", "Risky"], b"\2\2\2\0", b"\2\2\2" * 300_000),
        ({"type": "array", "items": "null"}, b"\0", avro("long", 2**62)),
        ({"type": "array", "items": record("Empty")}, b"\0", avro("long", 2**62)),
        ({"type": "array", "items": "int"}, b"\2\0\0", avro("long", 2**22) + bytes(2**22 + 1)),
    ],
    ids=["deep", "endless nulls", "endless records", "swollen"],
)
def test_no_value_overflows_the_stack_or_the_memory(
    registry_url, register, extra, harmless, harmful
):
    start = register(record("Risky", user="int", item="int", extra=extra)) + b"\2\2"
    faults = decode(registry_url, [start + harmless, start + harmful]).faults
    assert list(faults) == [1]
    assert "unreadable Avro" in faults[1]


def test_damaged_messages_of_every_format_are_learned_or_skipped(registry_url):
    result = fuzz(registry_url, messages=6000, random_seed=0)
    assert result.messages == 6000
    assert min(result.learned, result.rejected, result.passed_over) > 100


class Proxy(BaseHTTPRequestHandler):
    """Gives the registry a login, outages, and a newer version's look-up by GUID."""

    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            self._answer(401, b'{"error_code": 401, "message": "Unauthorized"}')
        elif self.server.failure:
            self._answer(*self.server.failure)
        else:
            path = self.server.paths.get(self.path.partition("?")[0], self.path)
            answer = httpx2.get(self.server.target + path, trust_env=False)
            self._answer(answer.status_code, answer.content)

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(registry_url):
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.target = registry_url
        server.paths = {}
        server.failure = None
        server.url = f"http://{LOGIN}@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_a_header_may_name_the_schema_by_guid(proxy, register):
    schema = record("Pair", user="long", item="long")
    known, unknown = uuid.uuid4(), uuid.uuid4()
    proxy.paths[f"/schemas/guids/{known}"] = f"/schemas/ids/{int.from_bytes(register(schema))}"
    envelopes = [
        Message(headers=[("__value_schema_id", b"\1" + g.bytes)]) for g in (known, unknown)
    ]
    batch, _, faults, *_ = decode(proxy.url, [b"\2\4"] * 2, envelopes)
    assert batch["item"].to_pylist() == ["2", None]
    assert "does not know GUIDs" in faults[1]


@pytest.mark.parametrize(
    "answer",
    [(404, b"<h1>Not Found</h1>"), (404, b'{"error_code": 404}'), (400, b""), (200, b"<html>")],
)
@pytest.mark.parametrize("frame", [b"\0\0\0\0\1", b"\1" * 17])
def test_only_the_registrys_own_word_rejects_a_message(proxy, answer, frame):
    proxy.failure = answer
    with pytest.raises(UnavailableError):
        decode(proxy.url, [b"\2"], [Message(headers=[("__value_schema_id", frame)])])


def test_a_registry_that_is_away_is_awaited_and_a_wrong_login_is_not(client, proxy, send, train):
    send([{"customer": {"id": 1}, "sku": "a"}, *orders(client, [1, 2, 3])])
    wrong = f"--set=input.schema_registry={proxy.url.replace('@', 'x@')}"
    refused = train(*FLAGS, wrong, "--task=rating")
    assert "Schema Registry refused the login" in failure(refused)
    proxy.failure = 503, b""
    trainer = train(*FLAGS, f"--set=input.schema_registry={proxy.url}", "--task=rating")
    trainer.until(lambda: "needed for offset 1 of partition 0" in trainer.get("/readyz")[1])
    proxy.failure = None
    trainer.until(lambda: trainer.metric("driftrec_events_total") == 4)
    assert trainer.metric("driftrec_rejected_total") == 0
    assert "made-up" not in refused.log + trainer.log
