from typing import Annotated

from typer import Argument, Typer

from driftrec.cli.options import DEFAULT_STATE, JsonOption
from driftrec.cli.output import console, print_result

state_app = Typer(help="Look at a trainer's state, or copy it.", no_args_is_help=True)

Location = Annotated[str, Argument(envvar="DRIFTREC_STATE", help="A directory or a redis:// URL.")]


@state_app.command()
def show(state: Location = DEFAULT_STATE, as_json: JsonOption = False) -> None:
    """Check a state and show what it holds. With --json, the tuner's decisions too."""
    from dataclasses import asdict
    from datetime import UTC, datetime

    from driftrec.loop.report import make_report
    from driftrec.state.compatibility import stored_settings
    from driftrec.state.root import load_newest
    from driftrec.store.blobs import open_blobs
    from driftrec.store.parts import digest

    manifest, saved = load_newest(open_blobs(state), announce=False)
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
    print_result(facts, as_json)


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
