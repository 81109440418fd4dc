"""Avro as Confluent's serializer writes it, against a stand-in for the registry's HTTP API."""

import base64
import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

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


CUSTOMER = json.dumps(record("Customer", id="long"))
FIELDS = {
    "customer": "Customer",
    "sku": "string",
    "review": ["null", record("Review", stars="float")],
    "at": {"type": "long", "logicalType": "timestamp-millis"},
}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        schemas = self.server.schemas
        last = self.path.partition("?")[0].rpartition("/")[2]
        if self.path.startswith("/subjects/customer/"):
            self._answer(200, {"schema": CUSTOMER, "subject": "customer", "version": 1, "id": 99})
        elif last.isdigit() and 0 < int(last) <= len(schemas):
            self._answer(200, schemas[int(last) - 1])
        else:
            self._answer(404, {"error_code": 40403, "message": "Schema not found"})

    def do_POST(self):
        self.server.schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self._answer(200, {"id": len(self.server.schemas)})

    def _answer(self, status, body):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            status = 401
            body = {"error_code": 401, "message": "Unauthorized"}
        self.send_response(503 if self.server.away else status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.schemas = []
        server.away = False
        server.url = f"http://{LOGIN}@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def messages(registry, stars, **more_fields):
    text = json.dumps(record("Order", **FIELDS, **dict.fromkeys(more_fields, "string")))
    schema = Schema(text, "AVRO", [SchemaReference("Customer", "customer", 1)])
    serialise = AvroSerializer(SchemaRegistryClient({"url": registry.url}), schema)
    order = {"customer": {"id": 7}, "sku": "a", "at": datetime.fromtimestamp(START, UTC)}
    context = SerializationContext("orders", MessageField.VALUE)
    return [serialise(order | more_fields | {"review": s and {"stars": s}}, context) for s in stars]


def test_schemas_that_evolve_and_refer_to_others(registry):
    good = messages(registry, [4.5, None]) + messages(registry, [2], shop="north")
    registry.schemas.append({"schema": "message A {}", "schemaType": "PROTOBUF"})
    bad = [good[0][:-3], b"\0\0\0\0\3abc", b"\0\0\0\0\x09abc", b"\0"]
    batch, _, faults, _ = Decoder(InputSettings(**MAPPING, schema_registry=registry.url)).decode(
        good + bad
    )
    assert batch["user"].to_pylist()[:3] == ["7"] * 3
    assert batch["rating"].to_pylist()[:3] == [4.5, None, 2]
    assert set(numbers(batch["timestamp"][:3], 0)) == {1000 * START}
    reasons = "unreadable Avro", "PROTOBUF", "does not have it", "does not have it"
    assert all(reason in faults[index] for index, reason in enumerate(reasons, 3))


def test_a_registry_that_is_away_is_awaited_and_a_wrong_login_is_not(registry, send, train):
    send(messages(registry, [1, 2, 3]))
    refused = train(*FLAGS, f"--set=input.schema_registry={registry.url.replace('@', 'x@')}")
    assert "Schema Registry refused the login" in failure(refused)
    registry.away = True
    trainer = train(*FLAGS, f"--set=input.schema_registry={registry.url}")
    trainer.until(lambda: "Schema Registry" in trainer.get("/readyz")[1])
    registry.away = False
    trainer.until(lambda: trainer.metric("driftrec_events_total") == 3)
    assert trainer.metric("driftrec_rejected_total") == 0
    assert "made-up" not in refused.log + trainer.log
