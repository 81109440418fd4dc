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
    from driftrec.store.blobs import open_blobs

    _, saved = load_newest(open_blobs(state), takes_updates=True)
    with progress_bar("Listing", len(saved.loop.users)) as advance:
        rows = files.export(Queries(saved.loop), out, n, advance)
    print_result(
        {
            "users": rows[files.VECTORS["user"]],
            "items": rows[files.VECTORS["item"]],
            "listed": rows[files.LISTS],
        },
        as_json,
    )
