from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from driftrec.cli.options import ConfigOption, SetOption

if TYPE_CHECKING:
    from pydantic import BaseModel


def settings(config: ConfigOption = None, assignments: SetOption = None) -> None:
    """List every setting with its meaning, and the value that a command would use."""
    from driftrec.settings import load_settings

    for name, value, meaning in described(load_settings(config, assignments or ())):
        print(f"{name} = {value}\n    {meaning}")


def described(section: "BaseModel", prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Secrets are shown as stars."""
    from pydantic import BaseModel

    values = section.model_dump(mode="json")
    for name, field in type(section).model_fields.items():
        inner = getattr(section, name)
        if isinstance(inner, BaseModel) and not field.description:
            yield from described(inner, f"{prefix}{name}.")
        else:
            yield prefix + name, values.get(name), field.description or ""
