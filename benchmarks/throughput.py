"""Events a second through a real Kafka broker, beside a plain river consumer."""

import argparse
import statistics
import tempfile
import uuid

from benchmarks.common import driftrec, events, print_table, source
from benchmarks.peers import RIVER_BEST, river_consumer
from infra import services

PLAIN = ("--task", "rating", "--no-tuning", "--set", "model.rehearsal=0")
SETTINGS = {
    "no tuning or rehearsal": PLAIN,
    "rating defaults": ("--task", "rating"),
    "all defaults": (),
}
RIVER_EVENTS = 200_000
"""Its pace does not depend on the length of the stream, so it is timed on the start."""


def _train(brokers: str, topic: str, flags: tuple[str, ...]) -> dict:
    with tempfile.TemporaryDirectory() as state:
        kafka = "--brokers", brokers, "--topic", topic
        return driftrec("train", *kafka, "--state", state, "--until-idle", *flags)


def _rows(brokers: str, name: str, arguments: argparse.Namespace):
    topics = {wire: f"bench-{uuid.uuid4().hex}" for wire in ("arrow", "json")}
    for wire, topic in topics.items():
        cut = ("--set", f"generator.chunks={arguments.json_chunks}") if wire == "json" else ()
        driftrec(
            "replay", source(name), "--brokers", brokers, "--topic", topic, "--format", wire, *cut
        )
    start = events(name)[:RIVER_EVENTS]
    # More factors would slow it a little. Its rates do not change its pace.
    river_settings = 32, *RIVER_BEST.get(name, RIVER_BEST["ml-1m"])[1:]
    for label in arguments.settings:
        for wire in arguments.formats:
            runs = []
            for _ in range(arguments.repeats):  # in turns, so that both meet the same machine
                river, _ = river_consumer(brokers, topics["json"], start, river_settings)
                runs.append((river, _train(brokers, topics[wire], SETTINGS[label])))
            ratios = sorted(report["events_per_second"] / river for river, report in runs)
            yield (
                *(name, label, wire, f"{runs[0][1]['events']:,}", runs[0][1]["rmse"]),
                f"{statistics.median(report['events_per_second'] for _, report in runs):,.0f}",
                f"{statistics.median(river for river, _ in runs):,.0f}",
                f"{statistics.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["ml-1m", "paper-1"])
    parser.add_argument("--settings", nargs="+", default=list(SETTINGS), choices=SETTINGS)
    parser.add_argument("--formats", nargs="+", default=["arrow", "json"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json-chunks", type=int, default=8000, help="of a synthetic stream")
    arguments = parser.parse_args()
    header = "data", "settings", "format", "events", "RMSE", "events/s", "river's", "times river"
    with services.kafka() as brokers:
        print_table(
            header, (row for name in arguments.data for row in _rows(brokers, name, arguments))
        )


if __name__ == "__main__":
    main()
