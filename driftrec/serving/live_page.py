"""The files of the live page. It gets its figures from the API, like any other client."""

from functools import cache
from importlib.resources import files
from mimetypes import guess_type
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

from driftrec.serving.startup import Progress, Startup

_HEADERS = {
    # Plotly writes its styles into the page.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def page_routes(startup: Startup) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    paths = {path.name: path for path in Path(__file__).with_name("page").iterdir()}
    paths["plotly.min.js"] = Path(str(files("plotly") / "package_data" / "plotly.min.js"))

    # All answers share one copy, which clients that never read it would otherwise multiply.
    contents = cache(Path.read_bytes)

    @router.get("/page/startup")
    async def startup_progress() -> Progress:
        return startup.progress

    @router.get("/page/{name}")
    async def page_file(name: str) -> Response:
        if name not in paths:
            raise HTTPException(404)
        return Response(contents(paths[name]), headers=_HEADERS, media_type=guess_type(name)[0])

    @router.get("/")
    async def page() -> Response:
        return await page_file("index.html")

    return router
