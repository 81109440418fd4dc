"""Which settings a state keeps, and whether a command may go on with it."""

from typing import Any

from driftrec.errors import DriftrecError
from driftrec.nesting import flattened
from driftrec.settings import Settings, make_settings
from driftrec.state.migrations import Migrator, matches
from driftrec.store.format import Manifest

_RECORDED = (
    *("preset", "random_seed", "task", "model.*", "ranking.*", "tuner.*", "expiry.*", "columns.*"),
    *("seeding.learning_rate", "seeding.patience", "seeding.least_gain", "seeding.origin*"),
    "input.types.*",
)
"""All that says how a model learns, and nothing of where it runs."""

_KEPT = (
    *("preset", "random_seed", "task", "model.*", "ranking.*"),
    *("tuner.schedule", "tuner.fixed", "seeding.origin*"),
)
"""A trainer takes these from its state. The rest it takes from its command."""

_CHANGEABLE = (
    *("preset", "ranking.score_every", "ranking.liked_from", "ranking.repeats"),
    *("ranking.exploration", "ranking.near_copies"),
)
"""Of those, the ones that a command may give another value."""


def _flat(settings: Settings) -> dict[str, Any]:
    return flattened(settings.model_dump(mode="json"))


def recorded_settings(settings: Settings) -> dict[str, Any]:
    """For a manifest."""
    return {name: value for name, value in _flat(settings).items() if matches(name, _RECORDED)}


def stored_settings(manifest: Manifest) -> dict[str, Any]:
    """Those that a manifest records, in today's terms."""
    return Migrator(manifest.format).settings(manifest.settings)


def resumed_settings(location: str, manifest: Manifest, command: Settings) -> Settings:
    """The settings with which `command` goes on. Only a value that the user gave can conflict."""
    stored = stored_settings(manifest)
    kept = {name: value for name, value in stored.items() if matches(name, _KEPT)}
    values = _flat(command)
    conflicts = [
        f"{name} is {values[name]}, but was {kept[name]}"
        for name in kept
        if name in command.given.keys() & values.keys()
        and values[name] != kept[name]
        and not matches(name, _CHANGEABLE)
    ]
    if conflicts:
        raise DriftrecError(
            f"These settings do not fit the state in {location}: {'; '.join(conflicts)}. "
            "Leave them out, or use another --state."
        )
    # A stored state keeps the seed that it grew from, and is never replaced by another.
    return make_settings(kept, command.given, {"seeding.folder": None})


def check_topic(location: str, manifest: Manifest, topic: str) -> None:
    if manifest.topic != topic:
        raise DriftrecError(
            f"{location} has learned from topic {manifest.topic}, not {topic}. Use another --state."
        )
