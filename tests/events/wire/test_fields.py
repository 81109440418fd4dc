"""The mapping finds events in messages as shops, trackers and connectors write them."""

import json

import pytest
from confluent_kafka import Message
from hypothesis import given
from hypothesis import strategies as st

from driftrec.events.input import InputSettings
from driftrec.events.meaning import NO_TYPE, TOMBSTONE
from driftrec.events.wire.decoder import Decoder

SHOP = {
    "user": "userId, anonymousId",
    "item": ["properties.sku", "properties.lines.sku"],
    "rating": "properties.lines.quantity",
    "type": "event",
}


def outcomes(messages, envelopes=(), **settings):
    """For each event its user, item and rating, or its type if passed over, or its fault."""
    encoded = [m if m is None or isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
    decoded = Decoder(InputSettings(**settings)).decode(encoded, envelopes)
    batch, _, passed_over = decoded.interpreted
    return [
        event["type"] if over else decoded.faults.get(index, tuple(event.values())[:3])
        for index, (event, over) in enumerate(zip(batch.to_pylist(), passed_over, strict=True))
    ]


def test_a_trackers_calls_give_an_event_for_each_product():
    lines = [{"sku": "a", "quantity": 2}, {"sku": 7}, {"name": "gift wrap"}]
    calls = [
        {"event": "Product Viewed", "userId": "u", "anonymousId": "x", "properties": {"sku": "a"}},
        {"event": "Product Added", "userId": "", "anonymousId": "x", "properties": {"sku": "b"}},
        {"event": "Order Completed", "anonymousId": "y", "properties": {"lines": lines}},
        {"event": "Coupon Entered", "userId": "u", "properties": "none"},
        {"event": "Product List Viewed", "userId": {}, "properties": {"lines": lines[:1]}},
        {"type": "identify", "userId": "u"},
    ]
    expected = [
        *[("u", "a", None), ("x", "b", None), ("y", "a", 2), ("y", "7", None)],
        "the item id is missing or over 1024 bytes",
        *["Coupon Entered", "Product List Viewed", NO_TYPE],
    ]
    assert outcomes(calls, **SHOP) == expected
    assert outcomes([calls], **SHOP) == expected
    wrapped = {
        "user": "batch.userId,batch.anonymousId",
        "item": "batch.properties.sku,batch.properties.lines.sku",
        "rating": "batch.properties.lines.quantity",
        "type": "batch.event",
    }
    assert outcomes([{"batch": calls}], **wrapped) == expected


def test_a_list_of_ids_an_empty_array_and_tombstones():
    messages = [{"user": 1, "item": [2, "b"]}, [], None, b"null"]
    assert outcomes(messages) == [("1", "2", None), ("1", "b", None), TOMBSTONE, TOMBSTONE]


@pytest.mark.parametrize(
    ("key", "path", "user"),
    [
        (b"007", "@key", "007"),
        (b'"u"', "@key", "u"),
        (b"{0a-1b}", "@key", "{0a-1b}"),
        (b'{"payload": {"id": 7}}', "@key.payload.id", "7"),
        (b'\0\0\0\0\1{"id": 7}', "@key.id", "7"),
        (None, "@key,@header.who", "h"),
    ],
)
def test_the_key_and_the_headers_are_fields(key, path, user):
    envelope = Message(key=key, headers=[("who", b"h"), ("empty", None)])
    found = outcomes([[{"item": "i"}]], [envelope], user=path)
    assert found == [(user, "i", None)]


def test_booleans_are_ratings_and_types():
    messages = [{"user": "u", "item": "i", "liked": liked} for liked in (True, False)]
    for company in ([], [None]):
        assert outcomes(messages + company, rating="liked")[:2] == [("u", "i", 1), ("u", "i", 0)]
        found = outcomes(messages + company, type="liked", types={"true": 5})
        assert found[:2] == [("u", "i", 5), "false"]


def test_json_schemas_frame_needs_no_registry():
    event = b'{"user": 1, "item": 2, "x": NaN}'
    framed = [
        b"\0\0\0\0\n" + text for text in (event, event.replace(b"NaN", b"1"), b"[%s]" % event)
    ]
    assert outcomes(framed) == [("1", "2", None)] * 3


ODD = [b"NaN", b"-Infinity", b"1e999", b'"\xff"', rb'"\ud83d"', b'"a\tb"', b"[[]]", b'{"a": 1}']


@pytest.mark.parametrize("field", [b"other", b"timestamp", b"type"])
@pytest.mark.parametrize("value", [*ODD, b"true", b"9" * 400, b'""'])
def test_an_odd_value_beside_the_ids_and_the_rating_does_not_cost_the_event(field, value):
    message = b'{"%s": %s, "user": "u", "item": "i", "rating": 4}' % (field, value)
    assert outcomes([message]) == [("u", "i", 4)]


def test_an_empty_rating_is_none_and_a_byte_order_mark_is_skipped():
    messages = [{"user": 1, "item": 2, "rating": ""}, b'\xef\xbb\xbf{"user": 1, "item": 2}']
    assert outcomes(messages) == [("1", "2", None)] * 2


def test_a_field_named_type_can_have_another_role():
    assert outcomes([{"user": 1, "type": "impression"}], item="type") == [("1", "impression", None)]


def test_decoding_stops_early_when_small_messages_give_much_text():
    order = json.dumps({"user": "u" * 1000, "item": [1] * 10_000}).encode()
    decoded = Decoder(InputSettings()).decode([order] * 100)
    assert decoded.counts.tolist() == [10_000] * 3


_plain = st.sampled_from(
    [None, True, 0, 7, 7.0, 2.5, 2**70, "", "4.5", "null", "é", "view", "ping"]
)
_who = _plain | st.fixed_dictionaries({}, optional={"id": _plain})
_fields = dict.fromkeys(["user", "item", "rating", "timestamp", "type"], _plain) | {"who": _who}


def _values(batch):
    return [[repr(None if v == "" else v) for v in event.values()] for event in batch.to_pylist()]


@given(st.lists(st.fixed_dictionaries({}, optional=_fields), min_size=20, max_size=20))
def test_an_event_is_the_same_alone_and_in_an_array(records):
    decoder = Decoder(InputSettings(user="who.id,user"))
    alone = decoder.decode([json.dumps(record).encode() for record in records])
    together = decoder.decode([json.dumps(records).encode()])
    assert alone.faults == together.faults
    assert _values(alone.batch) == _values(together.batch)
