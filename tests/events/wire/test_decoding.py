"""Messages of any shape become events, or rejects with a reason."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftrec.errors import DriftrecError
from driftrec.events.batch import MAX_ID_BYTES, Kind, numbers
from driftrec.events.input import InputSettings
from driftrec.events.wire import arrow
from driftrec.events.wire.decoder import MAX_MESSAGE_BYTES, Decoder
from driftrec.events.wire.records import to_json
from tests.support.nesting import DEPTHS, nested_json
from tests.support.topics import START, events, random_batch


def decode(messages, **settings):
    encoded = [json.dumps(m).encode() if isinstance(m, dict | list) else m for m in messages]
    return Decoder(InputSettings(**settings)).decode(encoded)


def event(**fields):
    return {"user": "u", "item": "i", "rating": 3} | fields


def arrow_stream(batch, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def test_ids_are_text_whatever_their_type():
    given_ids = [7, "7", "007", 2**70, "Zoë 🎬", "x" * MAX_ID_BYTES]
    batch, _, faults, *_ = decode([event(user=user) for user in given_ids])
    assert (batch["user"].to_pylist(), faults) == (list(map(str, given_ids)), {})


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), slice(0, 3), slice(3, 6)])
def test_times_in_any_unit_and_any_company(order):
    times = [START, START * 1000, START * 10**9, "2023-11-14T22:13:20Z", str(START)]
    times += ["2023-11-14T23:13:20+01:00", float(START), "2023-11-14 22:13:20"]
    batch = decode([event(timestamp=time) for time in times[order]]).batch
    assert set(numbers(batch["timestamp"], 0)) == {START * 1000}


def test_an_unreadable_time_is_no_reason_to_reject_an_event():
    batch, _, faults, *_ = decode([event(timestamp=1e300), event(timestamp="soon"), event()])
    assert (batch["timestamp"].null_count, faults) == (3, {})


def test_nested_fields_and_objects_that_are_absent_or_null():
    who = {"who": {"id": 1, "name": "ignored"}, "sku": "a"}
    reviews = [{"review": {"of": {"stars": "4.5"}}}, {"review": {"of": None}}, {"review": None}, {}]
    batch, _, faults, *_ = decode(
        [who | review for review in reviews], user="who.id", item="sku", rating="review.of.stars"
    )
    assert (batch["rating"].to_pylist(), faults) == ([4.5, None, None, None], {})


def test_types_give_ratings_erase_users_or_are_passed_over():
    messages = [event(type=name) for name in ("buy", "scroll", "review")]
    _, _, faults, (batch, _, passed_over), _ = decode(
        [*messages, {"type": "closed", "user": "u"}, {"type": "heartbeat"}],
        types={"buy": 5, "review": "keep", "closed": "erase"},
    )
    assert (passed_over.tolist(), faults) == ([0, 1, 0, 0, 1], {})
    batch = batch.filter(~passed_over)
    assert batch["rating"].to_pylist() == [5, 3, None]
    assert batch["kind"].to_pylist() == [Kind.RATING, Kind.RATING, Kind.ERASE]


def test_two_roles_cannot_share_a_field():
    with pytest.raises(DriftrecError, match=r"input\.user and input\.item"):
        decode([], user="id", item="id")


_STREAM = arrow.encode(random_batch(9))
_BATCH_PART = _STREAM[8 + int.from_bytes(_STREAM[4:8], "little") :]
BAD = {
    "empty": (b"", "truncated"),
    "not JSON": (b"user,item", "malformed"),
    "not UTF-8": (b'{"user": "\xff", "item": "i"}', r"'\udcff'"),
    "a list": (b"[1]", "not an object: 1"),
    "deep": (b'{"x":' + b"[" * 1_000_000, "nested too deeply"),
    "no user": ({"item": "i"}, "user id"),
    "null user": (event(user=None), "user id"),
    "empty item": (event(item=""), "item id"),
    "long id": (event(user="x" * (MAX_ID_BYTES + 1)), "over 1024 bytes"),
    "true as id": (event(user=True), "whole number: True"),
    "NaN": (event(rating=float("nan")), "finite"),
    "NaN as text": (event(rating="nan"), "finite"),
    "huge rating": (event(rating=1e200), "finite"),
    "words as rating": (event(rating="KA=="), "not a number: 'KA=='"),
    "endless order": (event(item=[1] * 70_000), "over 65,536 events"),
    "swollen order": (event(user="x" * 1000, item=[1] * 20_000), "events are over"),
    "batch without its schema": (_BATCH_PART, "Arrow"),
    "too large": (b" " * MAX_MESSAGE_BYTES + b"{}", "over 16777216 bytes"),
    "Avro": (b"\0\0\0\0\1abc", "input.schema_registry"),
    "cut Arrow": (arrow.encode(random_batch(9))[:-40], "Arrow"),
    "other Arrow": (arrow_stream(pa.record_batch({"x": [1]})), "column 'x'"),
    "compressed Arrow": (arrow_stream(random_batch(9), compression="zstd"), "compressed"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_message_is_rejected_with_its_reason_and_its_neighbours_are_not(name):
    message, reason = BAD[name]
    batch, counts, faults, *_ = decode([event(user="a"), message, event(user="b")])
    assert (counts.tolist(), list(faults)) == ([1, 1, 1], [1])
    assert reason in faults[1]
    assert batch["user"].to_pylist()[::2] == ["a", "b"]


_values = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
_ARROW = arrow.encode(random_batch(5))
_messages = st.one_of(
    st.sampled_from([*events(3), _ARROW, None]),
    st.binary(max_size=20),
    st.dictionaries(st.sampled_from(["user", "item", "rating", "timestamp"]), _values, min_size=2),
    st.lists(st.sampled_from(events(3)), max_size=3),
    st.builds(
        lambda place, byte: _ARROW[:place] + byte + _ARROW[place + 1 :],
        st.integers(4, len(_ARROW) - 1),
        st.binary(min_size=1, max_size=1),
    ),
)


@given(st.lists(_messages, min_size=1, max_size=30))
def test_messages_decode_together_as_they_do_alone(messages):
    together = decode(messages)
    first = 0
    for message, count in zip(messages, together.counts, strict=True):
        alone = decode([message])
        assert len(alone.batch) == count
        assert alone.faults == {
            index - first: why
            for index, why in together.faults.items()
            if 0 <= index - first < count
        }
        for name in ("user", "item", "timestamp"):
            assert alone.batch[name].equals(together.batch[name][first : first + count])
        first += count


def test_both_wire_formats_carry_a_batch_unchanged():
    batch = random_batch(100)
    batch = batch.set_column(
        2, "rating", pa.array(np.linspace(0, 1e-3, 100), mask=np.eye(100)[0] > 0)
    )
    assert decode(to_json(batch)).batch.equals(batch)
    assert decode([arrow.encode(batch[50:])]).batch.equals(batch[50:])


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("field", ["user", "item", "rating"])
def test_a_deeply_nested_field_costs_only_its_own_message(field, depth):
    for value in nested_json(depth):
        message = json.dumps(event(**{field: "?"})).replace('"?"', value).encode()
        batch, _, faults, *_ = decode([event(user="a"), message, event(user="b")])
        assert list(faults) == [1] and len(faults[1]) < 400
        assert batch["user"].to_pylist()[::2] == ["a", "b"]
