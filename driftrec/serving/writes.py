"""The routes that send to Kafka. They run in threads, since they wait for its acknowledgement."""

from typing import Annotated

import pyarrow as pa
from fastapi import APIRouter, HTTPException, Query

from driftrec.errors import DriftrecError
from driftrec.events.attributes import checked_attributes
from driftrec.events.batch import (
    Batch,
    Kind,
    control_events,
    erasures,
    make_batch,
    merges,
    now,
    with_column,
)
from driftrec.events.details import Details, detail_events
from driftrec.events.times import to_timestamps
from driftrec.serving.parsing import StrictRoute
from driftrec.serving.schemas import (
    Accepted,
    Event,
    Events,
    Id,
    ItemDetails,
    ItemIds,
    Items,
    Many,
    Merge,
)
from driftrec.serving.writer import KafkaWriter

_Ids = Annotated[Many[Id], Query()]
_OptionalIds = Annotated[Many[Id] | None, Query()]


def _event_batch(events: list[Event]) -> Batch:
    at = now()
    given = [str(at if event.timestamp is None else event.timestamp) for event in events]
    times = to_timestamps(pa.array(given, pa.string()))
    if times.null_count:
        raise DriftrecError(
            f"Entry {times.is_null().index(True).as_py()}: the timestamp cannot be read."
        )
    users, items = [event.user for event in events], [event.item for event in events]
    ratings = [event.rating for event in events]
    batch = make_batch(users, items, ratings, times, types=[event.type for event in events])
    return with_column(batch, "visitor", [event.visitor for event in events])


def _details(given: ItemDetails) -> Details:
    attributes = given.attributes and checked_attributes(given.item, given.attributes)
    return Details(given.title, given.categories, attributes)


def _named_items(in_query: list[str] | None, body: ItemIds | None) -> list[str]:
    if in_query is None and not (body and body.model_fields_set):
        raise DriftrecError("query.item: Name the items there, or as `items` in the body.")
    return [*(in_query or []), *(body.items if body else [])]


def write_routes(writer: KafkaWriter | None) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["write"], route_class=StrictRoute)

    def send(batch: Batch) -> Accepted:
        if not writer:
            raise HTTPException(403, "This server is read-only. Give it --brokers and --topic.")
        writer.write(batch)
        return Accepted(len(batch))

    @router.post("/events", status_code=202)
    def post_events(request: Events) -> Accepted:
        """If one is bad, none is sent."""
        return send(_event_batch(request.events))

    @router.post("/items", status_code=202)
    def describe_items(request: Items) -> Accepted:
        """Set titles, categories and attributes."""
        return send(detail_events([(each.item, _details(each)) for each in request.items]))

    @router.put("/hidden", status_code=202)
    def hide(item: _OptionalIds = None, request: ItemIds | None = None) -> Accepted:
        """Keep items out of every list."""
        return send(control_events(Kind.HIDE, items=_named_items(item, request)))

    @router.delete("/hidden", status_code=202)
    def unhide(item: _OptionalIds = None, request: ItemIds | None = None) -> Accepted:
        return send(control_events(Kind.UNHIDE, items=_named_items(item, request)))

    @router.post("/users/merge", status_code=202)
    def merge_users(request: Merge) -> Accepted:
        """Give a visitor's history to an account."""
        return send(merges([request.visitor], [request.account]))

    @router.delete("/users", status_code=202)
    def erase(user: _Ids) -> Accepted:
        """Erase users, and all their events up to now."""
        return send(erasures(user))

    return router
