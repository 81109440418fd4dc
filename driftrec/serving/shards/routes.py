"""The routes that only a sharded state has."""

from fastapi import APIRouter, Request, Response

from driftrec.queries.status import History
from driftrec.serving.parsing import StrictRoute
from driftrec.serving.reads import as_json
from driftrec.serving.shards.service import ShardService, ShardStatus


def shard_routes(service: ShardService) -> APIRouter:
    router = APIRouter(prefix="/v1/shards", tags=["read"], route_class=StrictRoute)

    @router.get("/status", response_model=ShardStatus)
    async def shard_status(shard: int, http: Request) -> Response:
        return as_json(await service.find_shard_status(shard, http))

    @router.get("/history", response_model=History)
    async def shard_history(shard: int, http: Request) -> Response:
        """One shard's error and recall over its latest events."""
        return as_json(await service.find_shard_history(shard, http))

    return router
