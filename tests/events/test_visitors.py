"""How a user's second id is read from frames and messages, and how it is sent."""

import json

import pyarrow as pa
import pytest

from driftrec.events.batch import erasures, make_batch, merges, with_column
from driftrec.events.frames import to_batch
from driftrec.events.input import InputSettings
from driftrec.events.wire import arrow
from driftrec.events.wire.decoder import Decoder


def ids(batch):
    return list(zip(batch["user"].to_pylist(), batch["visitor"].to_pylist(), strict=True))


def test_a_row_with_a_user_and_a_session_has_both():
    frame = {"user": [None, "7", "8"], "item": ["a"] * 3, "session_id": ["7", "7", "NA"]}
    assert ids(to_batch(frame)) == [("session:7", None), ("7", "session:7"), ("8", None)]


@pytest.mark.parametrize("as_array", [False, True])  # which takes the slower way
def test_the_last_of_the_users_paths_is_the_visitor(as_array):
    messages = [
        {"id": 1, "mail": "m", "context": {"cookie": "c"}},
        {"id": 1, "mail": "m", "context": {"cookie": ""}},
        {"id": "", "context": {"cookie": "c"}},
        {"id": 1, "mail": "1", "merged_from": "x"},
    ]
    messages = [each | {"item": "a"} for each in messages]
    values = [messages] if as_array else messages
    decoder = Decoder(InputSettings(user="id,mail,context.cookie"))
    decoded = decoder.decode([json.dumps(each).encode() for each in values])
    assert ids(decoded.batch) == [("1", "c"), ("1", "m"), ("c", None), ("1", None)]


def test_the_default_mapping_reads_a_visitor_and_never_rejects_for_it():
    messages = [{"user": "u", "item": "a", "merged_from": each} for each in ("v", 7, {}, 1.5)]
    decoded = Decoder(InputSettings()).decode([json.dumps(each).encode() for each in messages])
    assert decoded.batch["visitor"].to_pylist() == ["v", "7", None, None]
    assert not decoded.faults


@pytest.mark.parametrize(
    ("batch", "version", "columns"),
    [
        (erasures(["u"]), b"1", 5),
        (merges(["v"], ["u"]), b"2", 6),
        (make_batch(["u"], ["a"], None, types=["view"], visitors=["v"]), b"2", 7),
    ],
)
def test_a_message_has_the_oldest_format_and_the_fewest_columns(batch, version, columns):
    message = arrow.encode(batch)
    schema = pa.ipc.open_stream(message).schema
    assert (schema.metadata[b"driftrec.format"], len(schema)) == (version, columns)
    assert arrow.decode(message) == batch


def test_a_producer_cannot_say_when_its_events_arrived():
    message = arrow.encode(with_column(make_batch(["u"], ["a"], None), "arrived_by", [0]))
    with pytest.raises(arrow.LayoutError, match="arrived_by"):
        arrow.decode(message)
