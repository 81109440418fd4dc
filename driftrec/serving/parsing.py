"""Reads queries and JSON bodies so that no part of a request is ignored, which FastAPI allows."""

import json
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute

MAX_KEYS = 1000
"""In one object. Validation describes each unknown one, which for a large body takes seconds."""
MAX_OBJECTS = 100_000


def _wrong(place: str, fault: str) -> HTTPException:
    return HTTPException(422, f"{place[:200].encode(errors='replace').decode()}: {fault}")


class Operation(NamedTuple):
    """What one method of one path takes."""

    is_list: dict[str, bool]
    """For each query parameter, whether it may be repeated."""
    takes_body: bool

    def read_query(self, query: bytes) -> dict[str, Any]:
        try:
            pairs = parse_qsl(query.decode("ascii"), keep_blank_values=True, errors="strict")
        except UnicodeDecodeError:
            raise _wrong("query", "It must be percent-encoded UTF-8.") from None
        fields: dict[str, Any] = {}
        for name, value in pairs:
            if name not in self.is_list:
                known = ", ".join(self.is_list) or "none"
                raise _wrong(f"query.{name}", f"No such parameter. This route takes: {known}.")
            if self.is_list[name]:
                fields.setdefault(name, []).append(value)
            elif name in fields:
                raise _wrong(f"query.{name}", "It may be given only once.")
            else:
                fields[name] = value
        return fields


def operations(paths: Mapping[str, Any]) -> dict[tuple[str, str], Operation]:
    """By method and path, from the `paths` of an OpenAPI description."""
    return {
        (method.upper(), path): Operation(
            {each["name"]: _is_list(each["schema"]) for each in operation.get("parameters", ())},
            "requestBody" in operation,
        )
        for path, methods in paths.items()
        for method, operation in methods.items()
    }


def _is_list(schema: Mapping[str, Any]) -> bool:
    return any(choice.get("type") == "array" for choice in schema.get("anyOf", [schema]))


def _read_json(body: bytes) -> Any:
    objects = 0

    def make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal objects
        objects += 1
        if objects > MAX_OBJECTS:
            raise _wrong("body", f"It has over {MAX_OBJECTS:,} objects.")
        if len(pairs) > MAX_KEYS:
            raise _wrong("body", f"An object has over {MAX_KEYS:,} keys.")
        fields = dict(pairs)
        if len(fields) < len(pairs):
            [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
            raise _wrong(f"body.{name}", "It may be given only once.")
        return fields

    try:
        return json.loads(body, object_pairs_hook=make_object)
    except (ValueError, RecursionError) as error:
        raise _wrong("body", f"It cannot be read as JSON: {error}") from None


class _StrictRequest(Request):
    async def json(self) -> Any:
        return _read_json(await self.body())


class StrictRoute(APIRoute):
    """A route that refuses a JSON body with a repeated key, or with too many keys."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            return await handle(_StrictRequest(request.scope, request.receive))

        return handle_strictly
