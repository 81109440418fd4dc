"""What is stored may change only together with the format's version and a migration.

`python -m tests.formats.test_schema` records today's schema. Never run it for a released format.
"""

from pathlib import Path

import pytest

from driftrec.loop.seeded.settings import Origin
from driftrec.models.neural.architecture import Architecture
from driftrec.settings import make_settings
from driftrec.state.compatibility import recorded_settings
from driftrec.state.migrations import MIGRATIONS, matches
from driftrec.state.root import SavedState
from driftrec.store.format import VERSION
from driftrec.store.schema import schema_of

FOLDER = Path(__file__).with_name("schemas")


def every_kind_of_settings():
    yield make_settings()
    yield make_settings({"model.kind": "sgd"})
    for task in ("rating", "ranking"):
        origin = Origin(
            task=task,
            split="time",
            architecture=Architecture("history", "history", "multiply", "vec"),
            embedding_size=8,
            centre=0,
            spread=1,
            events=1,
            digest="",
        )
        yield make_settings().with_origin(origin)


def todays_lines():
    lines = set()
    for settings in every_kind_of_settings():
        lines |= {f"{path} {kind}" for path, kind in schema_of(SavedState(settings)).items()}
        lines |= {f"setting {name}" for name in recorded_settings(settings)}
    return lines


def recorded_lines(version):
    return set((FOLDER / f"{version}.txt").read_text().splitlines())


def paths(lines):
    return {line.split()[0] for line in lines} - {"setting"}


def setting_names(lines):
    return {line.split()[1] for line in lines if line.startswith("setting ")}


def test_the_schema_is_the_one_recorded_for_this_version():
    assert todays_lines() == recorded_lines(VERSION), "Raise VERSION, and add a migration."


@pytest.mark.parametrize("version", range(1, VERSION))
def test_a_migration_accounts_for_every_difference(version):
    old, new = recorded_lines(version), recorded_lines(version + 1)
    migration = MIGRATIONS[version]
    for differing, patterns in (
        (paths(old) - paths(new), migration.DROPPED),
        (paths(new) - paths(old), migration.ADDED),
        (paths(old ^ new) & paths(old) & paths(new), migration.CHANGED),
    ):
        assert {path for path in paths(old | new) if matches(path, patterns)} == differing
    migrated = migration.settings(dict.fromkeys(setting_names(old)))
    assert set(migrated) <= setting_names(new)


if __name__ == "__main__":
    (FOLDER / f"{VERSION}.txt").write_text("".join(f"{line}\n" for line in sorted(todays_lines())))
