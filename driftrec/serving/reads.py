"""The routes that ask the replica. They run on the event loop, since none of them waits."""

from typing import Annotated, Any

import msgspec
import pyarrow as pa
from fastapi import APIRouter, Query, Request, Response

from driftrec.queries.answers import HiddenItems, Item, Recommendations, User
from driftrec.queries.queries import Queries
from driftrec.queries.status import History, make_history
from driftrec.serving.parsing import StrictRoute
from driftrec.serving.schemas import (
    HiddenRequest,
    Id,
    Length,
    Pair,
    Pairs,
    Prediction,
    Predictions,
    RecommendationRequest,
    ReplicaStatus,
    SimilarItems,
    SimilarRequest,
    SomeUsers,
)
from driftrec.serving.service import Service

encode = msgspec.json.Encoder().encode


def _json(answer: Any) -> Response:
    return Response(encode(answer), media_type="application/json")


def read_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["read"], route_class=StrictRoute)
    ask = service.replica.ask

    def predictions(pairs: list[Pair]) -> list[Prediction]:
        users, items = [pair.user for pair in pairs], [pair.item for pair in pairs]
        predicted = ask(Queries.predict, pa.array(users, pa.string()), pa.array(items, pa.string()))
        return list(map(Prediction, users, items, *(column.tolist() for column in predicted)))

    @router.get("/recommendations", response_model=Recommendations)
    async def recommend(
        request: Annotated[RecommendationRequest, Query()], http: Request
    ) -> Response:
        """For a user, for a visitor's recent items, or else what is trending."""
        return _json(service.recommend(request, http["has_read_token"]))

    @router.post("/recommendations", response_model=Recommendations)
    async def recommend_from_body(request: RecommendationRequest, http: Request) -> Response:
        """The same, for lists that are too long for a URL."""
        return _json(service.recommend(request, http["has_read_token"]))

    @router.get("/predictions", response_model=Prediction)
    async def predict(pair: Annotated[Pair, Query()]) -> Response:
        """A rating with its 90% interval."""
        return _json(predictions([pair])[0])

    @router.post("/predictions", response_model=Predictions)
    async def predict_many(request: Pairs) -> Response:
        """One for each pair, in their order."""
        return _json(Predictions(predictions(request.pairs)))

    @router.get("/similar", response_model=SimilarItems)
    async def similar(request: Annotated[SimilarRequest, Query()]) -> Response:
        """Items that are alike, or bought together with it. None for an unknown item."""
        return _json(SimilarItems(ask(Queries.similar, **vars(request))))

    @router.get("/items", response_model=Item)
    async def show_item(item: Id) -> Response:
        return _json(ask(Queries.item, item))

    @router.get("/hidden", response_model=HiddenItems)
    async def list_hidden(request: Annotated[HiddenRequest, Query()]) -> Response:
        """In the order of their ids."""
        return _json(ask(Queries.hidden, request.n, request.after))

    @router.get("/users", response_model=User)
    async def show_user(user: Id) -> Response:
        return _json(ask(Queries.user, user))

    @router.get("/users/sample", response_model=SomeUsers)
    async def sample_users(n: Length = 10) -> Response:
        return _json(SomeUsers(ask(Queries.some_users, n)))

    @router.get("/status", response_model=ReplicaStatus)
    async def status() -> Response:
        return _json(service.status())

    @router.get("/history", response_model=History)
    async def history() -> Response:
        """Error and recall over the latest events, with drifts and tuning rounds."""
        return _json(ask(lambda queries: make_history(queries.loop)))

    return router
