"""All settings, and how a file, the environment and `--set` combine into them."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    Field,
    PrivateAttr,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from driftrec.errors import DriftrecError
from driftrec.events.columns import Columns
from driftrec.loop.settings import LoopSettings
from driftrec.nesting import flattened, merged
from driftrec.search_offline.settings import SearchSettings
from driftrec.store.settings import CheckpointSettings

_PAPER = {
    "model": {
        "kind": "sgd",
        "biases": False,
        "l2": 0,
        "rehearsal": 1,
        "history": 2**20,
        "embedding_size": 35,
        "learning_rate": 0.0337,
    },
    "tuner": {
        "schedule": "paper",
        "steps_per_window": 1,
        "first_window": 2000,
        "size_penalty": 0,
        "slowdown_penalty": 0,
        "budget": 16,
    },
}


class Settings(LoopSettings):
    """Every setting: the loop's, and those of reading, storing and searching."""

    preset: Literal["default", "paper"] = Field(
        "default", description="`paper` is Algorithm 1 of Veloso et al. (2021)."
    )
    checkpoint: CheckpointSettings = CheckpointSettings()
    kafka: dict[str, SecretStr] = Field({}, description="Options for librdkafka, by their names.")
    columns: Columns = Columns()
    generator: dict[str, Any] = Field({}, description="Changes to a synthetic source's preset.")
    search: SearchSettings = SearchSettings()

    _given: dict[str, Any] = PrivateAttr({})

    @property
    def given(self) -> dict[str, Any]:
        """The values that were chosen, by name or through a preset, and are not just defaults."""
        return self._given

    @field_validator("kafka", mode="before")
    @classmethod
    def _kafka_options(cls, given: Any) -> Any:
        options = flattened(given)
        if not isinstance(options, dict):
            return options
        return {k: str(v).lower() if isinstance(v, int) else v for k, v in options.items()}


def make_settings(*layers: Mapping[str, Any]) -> Settings:
    """Settings from mappings such as `{"model.kind": "sgd"}`, later ones winning."""
    given = reduce(merged, layers, dict[str, Any]())
    if given.get("preset") == "paper":
        given = merged(_PAPER, given)
    try:
        settings = Settings.model_validate(merged({"model": {"kind": "kalman"}}, given))
    except ValidationError as error:
        raise DriftrecError(explain(error)) from None
    settings._given = flattened(given)
    return settings


def load_settings(
    config: Path | None,
    assignments: Iterable[str],
    flags: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Settings:
    """Settings from a TOML file, then `DRIFTREC_*` variables, then `key=value`s, then flags."""
    try:
        from_file = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except (OSError, ValueError) as error:
        raise DriftrecError(f"Cannot read {config}: {error}") from error
    assigned = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise DriftrecError("--set takes key=value, as in --set model.kind=sgd.")
        assigned[key.strip()] = value
    given = {key: value for key, value in (flags or {}).items() if value is not None}
    return make_settings(defaults or {}, from_file, _from_environment(), assigned, given)


class _Environment(Settings, BaseSettings):  # type: ignore[misc]
    pass


def _from_environment() -> dict[str, Any]:
    try:
        return EnvSettingsSource(_Environment, env_prefix="DRIFTREC_", env_nested_delimiter="__")()
    except SettingsError as error:
        raise DriftrecError(f"A DRIFTREC_ variable cannot be read: {error}") from None


def explain(error: ValidationError, section: str = "") -> str:
    """Name each wrong setting, and never show its value, which may be a secret."""
    lines = []
    for fault in error.errors():
        path = [str(part) for part in fault["loc"]]
        kind = f" for {path.pop(1)}" if path[:1] == ["model"] and len(path) > 2 else ""
        name = section + ".".join(path)
        if fault["type"] == "extra_forbidden":
            known = [other for other in flattened(Settings().model_dump()) if other != name]
            hint = "".join(
                f" Did you mean {c}?" for c in difflib.get_close_matches(name, known, 1, 0.8)
            )
            lines.append(f"There is no setting {name}{kind}.{hint}")
        else:
            message = fault["msg"].removeprefix("Value error, ")
            lines.append(f"{name}: {message}" if name else message)
    return "\n".join(lines)
