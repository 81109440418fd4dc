import gc
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Typer

from driftrec.cli.options import DEFAULT_STATE, JsonOption
from driftrec.cli.output import console, print_result, print_shards

if TYPE_CHECKING:
    from driftrec.state.root import SavedState
    from driftrec.store.format import Manifest

state_app = Typer(help="Look at a trainer's state, or copy it.", no_args_is_help=True)

Location = Annotated[str, Argument(envvar="DRIFTREC_STATE", help="A directory or a redis:// URL.")]


@state_app.command()
def show(state: Location = DEFAULT_STATE, as_json: JsonOption = False) -> None:
    """Check a state and show what it holds. With --json, the tuner's decisions too."""
    from driftrec.queries.pooling import shard_figures
    from driftrec.state.root import NoStateError, load_newest
    from driftrec.store.blobs import open_blobs
    from driftrec.store.shards import read_layout, shard_stores

    blobs = open_blobs(state)
    if not (layout := read_layout(blobs)):
        print_result(_facts(*load_newest(blobs, announce=False), as_json), as_json)
        return
    figures = []
    shards = []
    for number, store in enumerate(shard_stores(blobs, layout)):
        try:
            manifest, saved = load_newest(store, announce=False)
        except NoStateError:
            shards.append({"shard": number, "checkpoint": 0})
            continue
        figures.append(shard_figures(saved.loop))
        shards.append({"shard": number, **_facts(manifest, saved, as_json)})
        del saved
        gc.collect()  # one shard at a time fits into memory
    if not figures:
        raise NoStateError(f"No shard of {blobs.location} has a checkpoint yet.")
    print_shards(figures, shards, as_json, topic=layout.topic)


def _facts(manifest: "Manifest", saved: "SavedState", as_json: bool) -> dict[str, Any]:
    from dataclasses import asdict
    from datetime import UTC, datetime

    from driftrec.loop.report import make_report
    from driftrec.state.compatibility import stored_settings
    from driftrec.state.root import UNREAD
    from driftrec.store.parts import digest

    loop = saved.loop
    report = asdict(make_report(loop))
    del report["events_per_second"], report["resumed_from"]
    if not as_json:
        del report["baselines"]
    facts = {
        "format": manifest.format,
        "topic": manifest.topic,
        "checkpoint": manifest.last,
        "saved_at": datetime.fromtimestamp(manifest.saved_at, UTC).isoformat(timespec="seconds"),
        "digest": digest(saved),
        **report,
        "tables": loop.table_sizes,
        "erasures_to_purge": len(manifest.erasures),
        "offsets": {
            f"{topic}[{number}]": position.offset
            for topic, progress in saved.offsets.topics.items()
            for number, position in enumerate(progress.positions)
            if position != UNREAD
        },
        "settings": stored_settings(manifest),
    }
    if saved.history.progress.has_begun:
        facts["history"] = {
            "events": saved.history.progress.events,
            "done": saved.history.progress.is_done,
            "skipped_in_topic": saved.history.overlap.matching.skipped,
            "only_in_topic": saved.history.overlap.matching.added,
        }
    if as_json:
        facts["decisions"] = [asdict(decision) for decision in loop.decisions]
    return facts


@state_app.command()
def copy(
    source: Annotated[str, Argument(help="A directory or a redis:// URL.")],
    target: Annotated[str, Argument(help="Another, which holds no state.")],
) -> None:
    """Copy the newest checkpoint to another store. The trainer may be running."""
    from driftrec.state.root import copy_state
    from driftrec.store.blobs import open_blobs

    into = open_blobs(target)
    events = copy_state(open_blobs(source), into)
    console.print(f"{into.location} now holds the state after {events:,} events.")
