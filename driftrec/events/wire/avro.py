"""Avro values, read so that no bytes can crash the reader or keep it busy."""

import io
import json
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from driftrec.errors import DriftrecError, needs_extra
from driftrec.events.wire.fields import Content
from driftrec.events.wire.registry import Registry, SchemaId

with needs_extra("avro"):
    import fastavro
    from fastavro import _read_py
    from fastavro.read import LOGICAL_READERS

_MOST_READS = 2**20
_OURS = "driftrec."
_LONGEST_LOGICAL = 64


class _Branch(NamedTuple):
    read: Callable[[io.BytesIO], Any]
    record_name: str | None


class _LimitedBytes(io.BytesIO):
    """A value takes far more memory than its bytes, which may be just one."""

    _reads = 0

    def read(self, size: int | None = -1) -> bytes:
        self._reads += 1
        if self._reads > _MOST_READS:
            raise OverflowError
        return super().read(size)


def _leniently(convert: Callable[..., Any], raw: Any, *schemas: Any) -> Any:
    """A date beyond the year 9999, say, stays a number, and does not cost its message."""
    if isinstance(raw, bytes) and len(raw) > _LONGEST_LOGICAL:  # a long decimal takes minutes
        return raw
    try:
        return convert(raw, *schemas)
    except (ValueError, ArithmeticError, LookupError):
        return raw


def _refuse(*_: Any) -> None:
    raise OverflowError


# Under names of our own, so that other users of fastavro in this process are not affected.
for _name, _convert in list(LOGICAL_READERS.items()):
    LOGICAL_READERS[_name.replace("-", f"-{_OURS}", 1)] = partial(_leniently, _convert)
LOGICAL_READERS[f"null-{_OURS}refused"] = _refuse


class _Definitions:
    """The named types of a schema and of those that it refers to."""

    def __init__(self) -> None:
        self.named: dict[str, Any] = {}

    def branch(self, schema: Any) -> _Branch:
        # fastavro keeps the named types only with a record. One of one field has the same bytes.
        wrapper = {"type": "record", "name": "_", "fields": [{"name": "_", "type": schema}]}
        parsed: Any = fastavro.parse_schema(wrapper, self.named)
        del self.named["_"]
        inner = parsed["fields"][0]["type"]
        for definition in (inner, *self.named.values()):
            self._guard(definition)
        # The compiled reader would overflow the stack on a deep value.
        reader: Any = _read_py if self._is_recursive(inner, [], set()) else fastavro

        def read(data: io.BytesIO) -> Any:
            errors = "surrogateescape"
            return reader.schemaless_reader(data, parsed, handle_unicode_errors=errors)["_"]

        definition = self._resolved(inner)
        is_record = isinstance(definition, dict) and definition["type"] == "record"
        return _Branch(read, definition["name"].rpartition(".")[2] if is_record else None)

    def _resolved(self, schema: Any) -> Any:
        return self.named.get(schema, schema) if isinstance(schema, str) else schema

    def _guard(self, schema: Any) -> None:
        if isinstance(schema, dict):
            if not schema.get("logicalType", _OURS).startswith(_OURS):
                schema["logicalType"] = _OURS + schema["logicalType"]
            if schema["type"] == "array" and self._takes_no_bytes(schema["items"]):
                # Ten bytes could ask for 2^63 of them.
                schema["items"] = {"type": "null", "logicalType": f"{_OURS}refused"}
        for part in _parts(schema):
            self._guard(part)

    def _takes_no_bytes(self, schema: Any) -> bool:
        schema = self._resolved(schema)
        if not isinstance(schema, dict):
            return schema == "null"
        if schema["type"] == "record":
            return all(map(self._takes_no_bytes, _parts(schema)))
        return schema["type"] == "null" or (schema["type"] == "fixed" and not schema["size"])

    def _is_recursive(self, schema: Any, around: list[str], cleared: set[str]) -> bool:
        schema = self._resolved(schema)
        if isinstance(schema, dict) and "name" in schema:
            if schema["name"] in around:
                return True
            if schema["name"] in cleared:
                return False
            cleared.add(schema["name"])
            around = [*around, schema["name"]]
        return any(self._is_recursive(part, around, cleared) for part in _parts(schema))


def _parts(schema: Any) -> list[Any]:
    if not isinstance(schema, dict):
        return schema if isinstance(schema, list) else []
    fields = [field["type"] for field in schema.get("fields", ())]
    return fields + [schema[key] for key in ("items", "values") if key in schema]


class AvroReader:
    """Reads Avro values, with schemas from a Schema Registry."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._schema = lru_cache(10_000)(self._look_up)

    def read(self, schema_id: SchemaId, payload: bytes) -> Content:
        """Raises ValueError for a bad message, and UnavailableError if the registry cannot say."""
        schema = self._schema(schema_id)
        if isinstance(schema, str):
            raise ValueError(schema)
        data = (_LimitedBytes if len(payload) > _MOST_READS else io.BytesIO)(payload)
        try:
            if isinstance(schema, _Branch):
                return Content(schema.read(data), schema.record_name)
            branch = schema[fastavro.schemaless_reader(data, "long")]  # type: ignore[index]
            return Content(branch.read(data), branch.record_name, is_from_union=True)
        except Exception as error:  # fastavro raises whatever the bytes lead it to
            raise ValueError(f"unreadable Avro ({type(error).__name__})") from error

    def _look_up(self, schema_id: SchemaId) -> _Branch | dict[int, _Branch] | str:
        """A schema, the branches of a union, or why messages that name it cannot be read."""
        try:
            return self._parsed(self._registry.schema(schema_id), _Definitions())
        except DriftrecError:
            raise
        except Exception as error:
            return f"schema {schema_id} cannot be used: {error}"

    def _parsed(self, schema: Any, definitions: _Definitions) -> _Branch | dict[int, _Branch]:
        if (schema.schema_type or "AVRO") != "AVRO":
            raise ValueError(f"it is {schema.schema_type}, and the message is not JSON or Avro")
        for reference in schema.references or ():
            if reference.name not in definitions.named:
                self._parsed(self._registry.referred_to(reference), definitions)
        declared = json.loads(schema.schema_str)
        if isinstance(declared, list):
            return dict(enumerate(map(definitions.branch, declared)))
        return definitions.branch(declared)
