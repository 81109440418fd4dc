"""What every stored thing is: recorded with each base, and compared before a state is used."""

import dataclasses
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import BaseModel

from driftrec.errors import DriftrecError
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Leaf, Stateful, leaves

Schema = dict[str, str]
"""A description of each leaf, by its path."""

_SHOWN_DIFFERENCES = 3


class IncompatibleError(DriftrecError):
    """The state is whole, but is not laid out as this version of driftrec expects."""


def schema_of(root: Stateful) -> Schema:
    return {leaf.path: _describe(leaf) for leaf in leaves(root)}


def differences(stored: Schema, expected: Schema) -> list[str]:
    found = []
    for path in sorted(stored.keys() | expected.keys()):
        if path not in expected:
            found.append(f"it holds {path}, which this driftrec does not know")
        elif path not in stored:
            found.append(f"it lacks {path}")
        elif stored[path] != expected[path]:
            found.append(f"its {path} is {stored[path]}, and not {expected[path]}")
    return found


def refuse(found: list[str]) -> None:
    """Raise if there are any differences."""
    if found:
        raise IncompatibleError(
            f"The state was written by another version of driftrec: "
            f"{'; '.join(found[:_SHOWN_DIFFERENCES])}. "
            "Use the version that wrote it, or a new --state."
        )


def _describe(leaf: Leaf) -> str:
    value = leaf.value
    declaration = leaf.declaration
    if isinstance(value, Rows):
        shape = ["any"] if declaration.resizable else list(value.values.shape[1:])
        words = [f"rows of {_describe_array(value.values.dtype, shape)}"]
    elif isinstance(value, np.ndarray):
        words = [_describe_array(value.dtype, list(value.shape))]
    else:
        words = [_describe_type(type(value))]
    if declaration.per:
        words.append(f"per {declaration.per}")
    for label, places in (("columns", declaration.columns), ("rows", declaration.rows)):
        if places:
            named = ", ".join(f"{name}={places[name]}" for name in sorted(places))
            words.append(f"with {label} {named}")
    return " ".join(words)


def _describe_array(dtype: np.dtype[Any], shape: list[Any]) -> str:
    element = dtype.name
    if dtype.fields:
        fields = (
            f"{name}: {_describe_array(kind.base, list(kind.shape))} at {offset}"
            for name, (kind, offset, *_) in dtype.fields.items()
        )
        element = f"({', '.join(fields)}; {dtype.itemsize} bytes)"
    return element + "".join(f"[{length}]" for length in shape)


def _describe_type(kind: Any) -> str:
    """Without the names of classes, which are not stored, but with those of their fields."""
    if get_origin(kind) is Literal:
        return " | ".join(sorted(map(repr, get_args(kind))))
    if origin := get_origin(kind):
        inner = [_describe_type(argument) for argument in get_args(kind)]
        if origin in (list, tuple, dict):
            return f"{origin.__name__}[{', '.join(inner)}]"
        return " | ".join(sorted(inner))
    if not isinstance(kind, type):
        return str(kind)
    if issubclass(kind, BaseModel):
        by_name = {name: field.annotation for name, field in kind.model_fields.items()}
        return f"{{{_describe_fields(dict(sorted(by_name.items())))}}}"
    if dataclasses.is_dataclass(kind):
        return f"{{{_describe_fields(dict(sorted(get_type_hints(kind).items())))}}}"
    if issubclass(kind, tuple):  # a named tuple is stored by position
        return f"({_describe_fields(get_type_hints(kind))})"
    return "None" if kind is type(None) else kind.__name__


def _describe_fields(fields: dict[str, Any]) -> str:
    return ", ".join(f"{name}: {_describe_type(kind)}" for name, kind in fields.items())
