from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from driftrec.cli.options import DEFAULT_STATE, JsonOption, StateOption
from driftrec.cli.output import print_result, progress_bar


def export(
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder. An earlier export in it is replaced.")
    ],
    state: StateOption = DEFAULT_STATE,
    n: Annotated[int, Option("--n", min=1, help="The most items in a user's list.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Write every user's list, and the vectors of users and items, as Parquet."""
    from driftrec.queries import export as files
    from driftrec.queries.queries import Queries
    from driftrec.state.root import load_newest
    from driftrec.store.blobs import Blobs, open_blobs
    from driftrec.store.shards import read_layout, shard_stores

    def load(blobs: Blobs) -> Queries:
        return Queries(load_newest(blobs, takes_updates=True)[1].loop)

    blobs = open_blobs(state)
    if layout := read_layout(blobs):
        shards = [partial(load, store) for store in shard_stores(blobs, layout)]
        with progress_bar("Listing", None) as advance:
            rows = files.export_shards(shards, out, n, advance)
    else:
        queries = load(blobs)
        with progress_bar("Listing", len(queries.loop.users)) as advance:
            rows = files.export(queries, out, n, advance)
    print_result(
        {
            "users": rows[files.VECTORS["user"]],
            "items": rows[files.VECTORS["item"]],
            "listed": rows[files.LISTS],
        },
        as_json,
    )
