"""Confluent's ways to name a message's schema, and the Schema Registry that has it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

from driftrec.errors import DriftrecError, RefusedError, UnavailableError, needs_extra

type SchemaId = int | UUID

MAGIC = b"\x00"
FRAME_BYTES = 5

_LAST_ID = 2**31 - 1
_NO_SUCH_SCHEMA = (40401, 40402, 40403)


def schema_id(frame: bytes) -> SchemaId:
    """From a message's first five bytes, or from the header that takes their place."""
    if frame.startswith(MAGIC) and len(frame) == FRAME_BYTES:
        number = int.from_bytes(frame[1:])
        if number <= _LAST_ID:
            return number
    elif frame.startswith(b"\x01") and len(frame) == 17:
        return UUID(bytes=frame[1:])
    raise ValueError(f"the schema's id cannot be read: {frame[:17].hex()}")


class Registry:
    """A Schema Registry.

    Its methods raise ValueError if it says that it lacks a schema, and otherwise UnavailableError.
    """

    def __init__(self, url: str) -> None:
        with needs_extra("avro"):
            from confluent_kafka.schema_registry import SchemaRegistryClient
        wrong = DriftrecError(
            "input.schema_registry is not an http or https URL. Percent-encode its password."
        )
        if not url.startswith(("http://", "https://")):
            raise wrong
        try:
            self._client = SchemaRegistryClient({"url": url, "max.retries": 0, "timeout": 5})
        except ValueError:  # its message would show the password
            raise wrong from None

    def schema(self, wanted: SchemaId) -> Any:
        if isinstance(wanted, int):
            return _ask(self._client.get_schema, wanted)
        with suppress(_UnknownPathError):
            return _ask(self._client.get_schema_by_guid, str(wanted))
        # An answer in the registry's own words shows that it is there, and is older than GUIDs.
        with suppress(ValueError):
            self.schema(_LAST_ID)
        raise ValueError("the Schema Registry does not know GUIDs")

    def referred_to(self, reference: Any) -> Any:
        return _ask(self._client.get_version, reference.subject, reference.version).schema


class _UnknownPathError(UnavailableError):
    pass


def _ask(question: Callable[..., Any], *arguments: Any) -> Any:
    """Errors keep their own words to themselves, as they may quote the URL's password."""
    try:
        return question(*arguments)
    except Exception as error:
        status = getattr(error, "http_status_code", None)
        code = getattr(error, "error_code", None)
        name = type(error).__name__
    if code in _NO_SUCH_SCHEMA:
        raise ValueError("the Schema Registry does not have it")
    if status in (401, 403):
        raise RefusedError(f"The Schema Registry refused the login (status {status}).")
    if status == 404:
        raise _UnknownPathError(
            "The Schema Registry's URL gives a 404 that is not a registry's. "
            "Check the path in input.schema_registry."
        )
    raise UnavailableError(f"The Schema Registry does not answer ({status or name}).")
