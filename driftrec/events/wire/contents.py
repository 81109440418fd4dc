"""What a JSON or Avro message holds, with its key and headers, as plain Python values."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from driftrec.events.wire.fields import Content
from driftrec.events.wire.registry import FRAME_BYTES, MAGIC, Registry, schema_id

_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
_LONGEST_KEY = 2**16


class Envelope(Protocol):
    """What a Kafka message has beside its value."""

    def key(self) -> Any: ...

    def headers(self) -> Any: ...


def unframed(message: bytes) -> bytes:
    """JSON Schema's messages have Avro's five bytes before them. Reading them needs no schema."""
    is_framed = message.startswith(MAGIC) and _JSON.match(message, FRAME_BYTES)
    return message[FRAME_BYTES:] if is_framed else message


def _from_json(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:
        # Python's and JavaScript's producers write NaN and half characters, which are not JSON.
        with suppress(ValueError):
            return json.loads(text.decode("utf-8-sig", "surrogateescape"), strict=False)
        raise


def _headers(envelope: Envelope | None) -> dict[str, bytes | None]:
    try:
        return dict(envelope.headers() or ()) if envelope is not None else {}
    except (UnicodeError, SystemError):  # the client fails on a name that is not UTF-8
        return {}


def _text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


class ContentReader:
    """Reads the value, key and headers of JSON and Avro messages.

    It raises ValueError for a bad message, and UnavailableError if the registry cannot say.
    """

    def __init__(self, registry_url: str | None) -> None:
        self._avro = None
        if registry_url:
            from driftrec.events.wire.avro import AvroReader

            self._avro = AvroReader(Registry(registry_url))

    def value(self, message: bytes, envelope: Envelope | None) -> Content:
        return self._read(message, _headers(envelope).get("__value_schema_id"))

    def outside(
        self, names: Collection[str], content: Content, envelope: Envelope | None
    ) -> dict[str, Any]:
        """The values of these names of `fields.OUTSIDE`."""
        found: dict[str, Any] = {}
        if "@key" in names and envelope is not None:
            found["@key"] = self._key(envelope)
        if "@header" in names:
            found["@header"] = {name: _text(raw) for name, raw in _headers(envelope).items() if raw}
        if "@record" in names:
            found["@record"] = content.record_name
        return found

    def _key(self, envelope: Envelope) -> Any:
        key = envelope.key()
        if not key or len(key) > _LONGEST_KEY:
            return None
        frame = _headers(envelope).get("__key_schema_id")
        if frame or key.startswith(MAGIC):
            try:
                return self._read(key, frame).value
            except ValueError as error:
                raise ValueError(f"the key cannot be read: {error}") from error
        if key.startswith((b"{", b'"')):
            with suppress(ValueError):  # such as a GUID in braces
                return _from_json(key)
        return _text(key)

    def _read(self, message: bytes, frame: bytes | None) -> Content:
        if not frame:
            if not message.startswith(MAGIC):
                return Content(_from_json(message))
            frame = message[:FRAME_BYTES]
            message = message[FRAME_BYTES:]
        # No Avro value is also a JSON object in practice.
        if _JSON.match(message):
            with suppress(ValueError):
                return Content(_from_json(message))
        if not self._avro:
            raise ValueError("it looks like Avro, but input.schema_registry is not set")
        return self._avro.read(schema_id(frame), message)
