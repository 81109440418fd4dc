"""Damaged messages of every format, through the decoder and the loop.

A crash or a hang ends the process. The loop must reject just the events that are dead letters.
"""

import argparse
import faulthandler
import io
import json
import resource
import time
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from random import Random

import fastavro
import pyarrow as pa
from confluent_kafka import Message
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from driftrec.events.batch import Kind, control_events, joined, make_batch
from driftrec.events.details import Details, detail_events
from driftrec.events.validity import mark_bad_details
from driftrec.events.wire import arrow
from driftrec.events.wire.decoder import Decoder
from driftrec.loop.prequential import Loop
from driftrec.loop.warm_up import warm_up
from driftrec.settings import make_settings
from infra.services import LocalRegistry

AT_ONCE = 200
HANG_SECONDS = 120
MAPPINGS = [
    {"user": "user,who.id", "item": "item,lines.sku"},
    {"user": "user,@key.id,@key", "item": "item,lines.sku", "type": "type,@header.type"},
]
NUMBERS = [
    (value % 256**size).to_bytes(size, "little")
    for size in (2, 4, 8)
    for value in (0, 1, -1, -8, 2 ** (8 * size - 1), 2 ** (8 * size - 1) - 1)
]
TOKENS = [
    *b'[ ] { } " : , null true NaN -Infinity 1e999 -0 \\ud800 \\u0000 [] {} "" -'.split(),
    *(b"[" * 2000, b"9" * 5000, b"\xfe" * 8 + b"\x7f", b"\xff" * 12),
]


@dataclass
class Result:
    """What became of the messages' events."""

    messages: int = 0
    learned: int = 0
    rejected: int = 0
    passed_over: int = 0
    slowest_seconds: float = 0
    """Of processor time, for `AT_ONCE` messages."""


def _record(name, **fields):
    named = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": named}


def json_messages():
    plain = {"user": "u1", "item": 17, "rating": 4.5, "timestamp": 1_700_000_000}
    lines = [{"sku": "a", "price": 1.5}, {"sku": "é"}]
    order = {"type": "Order Completed", "who": {"id": 7}, "lines": lines}
    times = ["2023-11-14T23:13:20.123+01:00", "14 Nov 2023 10:13 pm", "1700000000000"]
    values = [plain, order, [plain, order], {"type": "identify", "user": "u2"}]
    values += [plain | {"timestamp": text, "rating": "3", "type": "view"} for text in times]
    texts = [json.dumps(value).encode() for value in values]
    keyed = Message(value=b'{"item": 3}', key=b'{"id": 5}', headers=[("type", b"cart")])
    return [keyed, *(Message(value=v) for v in (*texts, b"\0\0\0\0\1" + texts[0]))]


def arrow_messages():
    times = [1_700_000_000_000, None, 1_700_000_001_000]
    columns = ["u1", "u2", "é"], ["a", "b", "17"], [1.0, None, 5.0], times
    typed = make_batch(*columns, types=["view", None, "impression"])
    control = [
        detail_events([("a", Details("A film", ["Drama"]))], at=0),
        control_events(Kind.HIDE, items=["b"], at=0),
        control_events(Kind.ERASE, ["u3"], at=0),
    ]
    foreign = typed.select(["item", "user", "type"])
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, foreign.schema) as writer:
        writer.write_batch(foreign)
        writer.write_batch(foreign[1:])
    streams = map(arrow.encode, (make_batch(*columns), typed, joined(control)))
    return [Message(value=stream) for stream in (*streams, sink.getvalue())]


def avro_messages(registry_url):
    rated = _record(
        "Rated",
        user="long",
        item="string",
        rating=["null", {"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 1}],
        timestamp={"type": "long", "logicalType": "timestamp-millis"},
        tags={"type": "map", "values": "double"},
    )
    lines = {"type": "array", "items": _record("Line", sku="string", part=["null", "Line"])}
    union = [rated, _record("Ordered", user="string", lines=lines)]
    rating = {"user": 1, "item": "a", "rating": Decimal("4.5"), "timestamp": 10**12}
    rating["tags"] = {"x": 1.0}
    order = {"user": "u1", "lines": [{"sku": "a", "part": {"sku": "b", "part": None}}] * 2}
    client = SchemaRegistryClient({"url": registry_url})
    messages = []
    for subject, schema, value in (("fuzz-record", rated, rating), ("fuzz-union", union, order)):
        number = client.register_schema(subject, Schema(json.dumps(schema), "AVRO"))
        frame = b"\0" + number.to_bytes(4)
        sink = io.BytesIO()
        fastavro.schemaless_writer(sink, schema, value)
        messages.append(Message(value=frame + sink.getvalue(), key=frame + sink.getvalue()))
        messages.append(Message(value=sink.getvalue(), headers=[("__value_schema_id", frame)]))
    return messages


def damaged(whole, other, random):
    """With one to four changes, which may take bytes from `other`."""
    data = bytearray(whole)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        start = random.randrange(len(data) + 1)
        stop = start + random.choice([1, 2, 4, 8, 64])
        match random.randrange(8):
            case 0 | 1 if start < len(data):
                data[start] ^= 1 << random.randrange(8)
            case 2:
                data[start : start + 1] = random.randbytes(1)
            case 3:
                number = random.choice(NUMBERS)
                start -= start % len(number)
                data[start : start + len(number)] = number
            case 4:
                data[start : random.choice([start, stop])] = random.choice(TOKENS)
            case 5:
                del data[start : random.choice([stop, None])]
            case 6:
                data[start:start] = data[start:stop]
            case _:
                data[start:] = other[random.randrange(len(other)) :]
    return bytes(data)


def damaged_message(formats, random):
    message = random.choice(random.choice(formats))
    other = random.choice(random.choice(formats)).value()

    def at_times(part):
        return damaged(part, other, random) if part and random.random() < 0.1 else part

    headers = [(name, at_times(value)) for name, value in message.headers() or ()]
    value = damaged(message.value(), other, random)
    return Message(value=value, key=at_times(message.key()), headers=headers)


def fuzz(registry_url, messages, random_seed, watch=lambda: None):
    random = Random(random_seed)
    formats = [json_messages(), arrow_messages(), avro_messages(registry_url)]
    inputs = [{"input": mapping | {"schema_registry": registry_url}} for mapping in MAPPINGS]
    decoders = [Decoder(make_settings(given).input) for given in inputs]
    warm_up(make_settings())
    result = Result()
    with closing(Loop(make_settings())) as loop:
        while result.messages < messages:
            count = min(AT_ONCE, messages - result.messages)
            group = [damaged_message(formats, random) for _ in range(count)]
            watch()
            began = time.process_time()
            decoded = random.choice(decoders).decode(list(map(Message.value, group)), group)
            batch = mark_bad_details(decoded.batch, decoded.faults)
            processed = loop.process(batch, details_checked=True)
            result.slowest_seconds = max(result.slowest_seconds, time.process_time() - began)
            if processed.faults.keys() != decoded.faults.keys():
                raise AssertionError("The loop and the dead letters differ on what is rejected.")
            result.messages += len(decoded.counts)
        result.learned = loop.counts.events
        result.rejected = loop.counts.rejected
        result.passed_over = sum(loop.passed_over.counts.values())
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--random-seed", type=int, default=1)
    options = parser.parse_args()
    faulthandler.enable()

    def watch():
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)

    with LocalRegistry() as registry:
        print(fuzz(registry.address, options.messages, options.random_seed, watch))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")


if __name__ == "__main__":
    main()
