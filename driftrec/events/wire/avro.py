"""Avro messages whose schemas are in a Schema Registry."""

import io
import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from driftrec.errors import DriftrecError, RefusedError, UnavailableError, needs_extra

MAGIC = b"\x00"

_HEADER_BYTES = 5


class AvroReader:
    """Reads Avro messages in Confluent's framing, with schemas from a Schema Registry."""

    def __init__(self, url: str) -> None:
        with needs_extra("avro"):
            import fastavro
            from confluent_kafka.schema_registry import SchemaRegistryClient
        wrong = DriftrecError(
            "input.schema_registry is not an http or https URL. Percent-encode its password."
        )
        if not url.startswith(("http://", "https://")):
            raise wrong
        try:
            self._registry = SchemaRegistryClient({"url": url, "max.retries": 0, "timeout": 5})
        except ValueError:  # its message would show the password
            raise wrong from None
        self._fastavro = fastavro
        self._schema = lru_cache(10_000)(self._look_up)

    def read(self, message: bytes) -> Any:
        """Raises ValueError for a bad message, and UnavailableError if the registry cannot say."""
        schema, fault = self._schema(int.from_bytes(message[1:_HEADER_BYTES]))
        if fault:
            raise ValueError(fault)
        try:
            return self._fastavro.schemaless_reader(io.BytesIO(message[_HEADER_BYTES:]), schema)
        except Exception as error:  # fastavro raises whatever the bytes lead it to
            raise ValueError(f"unreadable Avro ({type(error).__name__})") from error

    def _look_up(self, schema_id: int) -> tuple[Any, str]:
        """The schema, or why messages that name it cannot be read."""
        try:
            return self._parsed(_ask(self._registry.get_schema, schema_id), {}), ""
        except DriftrecError:
            raise
        except Exception as error:
            return None, f"schema {schema_id} cannot be used: {error}"

    def _parsed(self, schema: Any, named: dict[str, Any]) -> Any:
        if (schema.schema_type or "AVRO") != "AVRO":
            raise ValueError(f"it is {schema.schema_type}, not Avro")
        for reference in schema.references or ():
            if reference.name not in named:
                found = _ask(self._registry.get_version, reference.subject, reference.version)
                self._parsed(found.schema, named)
        return self._fastavro.parse_schema(json.loads(schema.schema_str), named)


def _ask(question: Callable[..., Any], *arguments: Any) -> Any:
    """Errors keep their own words to themselves, as they may quote the URL's password."""
    try:
        return question(*arguments)
    except Exception as error:
        status = getattr(error, "http_status_code", None)
        name = type(error).__name__
    if status in (400, 404, 422):
        raise ValueError("the Schema Registry does not have it")
    if status in (401, 403):
        raise RefusedError(f"The Schema Registry refused the login (status {status}).")
    raise UnavailableError(f"The Schema Registry does not answer ({status or name}).")
