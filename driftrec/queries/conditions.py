"""The grammar of `where` and `max_per`. Both are data, which Python and HTTP check alike."""

import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field
from pydantic_core import PydanticCustomError

from driftrec.errors import DriftrecError
from driftrec.events.attributes import is_list, name_fault, plain_scalar, scalar_fault

MAX_KEYS = 32
MAX_OPERANDS = 1000
"""In all the lists of one `where`."""

BOUNDS = ("lt", "lte", "gt", "gte")
_OPERATORS = ("in", "not", *BOUNDS)
_MAX_JSON_CHARACTERS = 2**21


class Choice(NamedTuple):
    """Values that are wanted, by their kind, since Python takes True for 1."""

    numbers: tuple[float, ...]
    texts: tuple[str, ...]
    booleans: tuple[bool, ...]


class Condition(NamedTuple):
    """That an item has a value of this name that is in `choice` and within the bounds, or none."""

    name: str
    choice: Choice | None = None
    """None allows any value."""
    bounds: tuple[tuple[str, float | str], ...] = ()
    """Operators with their operands, which are all numbers or all text."""
    is_negated: bool = False


def read_where(where: object) -> tuple[Condition, ...]:
    """The conditions that must all hold, from a mapping or its JSON text."""
    reader = _WhereReader()
    conditions: list[Condition] = []
    for name, test in _named("where", where).items():
        try:
            conditions += reader.conditions(name, test)
        except DriftrecError as error:
            raise DriftrecError(f"where[{name[:40]!r}]: {error}.") from None
    return tuple(conditions)


def read_max_per(max_per: object) -> dict[str, int]:
    """The most items that a list may have of each value, by name. From a mapping or JSON text."""
    caps = {name: plain_scalar(cap) for name, cap in _named("max_per", max_per).items()}
    for name, cap in caps.items():
        if type(cap) is not int or cap < 1:
            raise DriftrecError(f"max_per[{name[:40]!r}]: it must be a whole number from 1.")
    return caps


def _named(parameter: str, given: object) -> Mapping[str, Any]:
    if isinstance(given, str):
        given = _from_json(parameter, given)
    if not isinstance(given, Mapping):
        raise DriftrecError(f"{parameter}: it must be an object whose keys name attributes.")
    if len(given) > MAX_KEYS:
        raise DriftrecError(f"{parameter}: it has over {MAX_KEYS} keys.")
    if fault := next(filter(None, map(name_fault, given)), None):
        raise DriftrecError(f"{parameter}: {fault}.")
    for name in given:
        _refuse_half_characters(name)
    return given


def _refuse_half_characters(text: str) -> None:
    try:
        text.encode()
    except UnicodeError:
        raise DriftrecError(f"{text[:40]!r} is not valid text") from None


def _from_json(parameter: str, text: str) -> Any:
    if len(text) > _MAX_JSON_CHARACTERS:
        raise DriftrecError(f"{parameter}: it is over {_MAX_JSON_CHARACTERS:,} characters.")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise DriftrecError(f"{parameter}: it cannot be read as JSON: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key may be given only once")
    return fields


class _WhereReader:
    """Reads the keys of one `where`, and counts their operands."""

    def __init__(self) -> None:
        self._operands = 0

    def conditions(self, name: str, test: Any) -> list[Condition]:
        if not isinstance(test, Mapping) or "not" not in test:
            return [self._condition(name, test)]
        unwanted = self._condition(name, test["not"])
        conditions = [unwanted._replace(is_negated=not unwanted.is_negated)]
        if others := {operator: test[operator] for operator in test if operator != "not"}:
            conditions.append(self._condition(name, others))
        return conditions

    def _condition(self, name: str, test: Any) -> Condition:
        if test is None:
            return Condition(name, is_negated=True)
        if not isinstance(test, Mapping):
            return Condition(name, self._choice(test))
        if "not" in test:
            raise DriftrecError("`not` cannot stand inside `not`")
        unknown = [operator for operator in test if operator not in _OPERATORS]
        if unknown or not test:
            found = f"{str(unknown[0])[:40]!r} is no operator" if unknown else "it has no operator"
            raise DriftrecError(f"{found}. They are {', '.join(_OPERATORS)}")
        bounds = tuple((each, _bound(each, test[each])) for each in BOUNDS if each in test)
        if len({type(bound) for _, bound in bounds}) > 1:
            raise DriftrecError("its bounds must be all numbers or all text")
        return Condition(name, self._choice(test["in"]) if "in" in test else None, bounds)

    def _choice(self, given: Any) -> Choice:
        given = given if is_list(given) else [given]
        self._operands += len(given)
        if self._operands > MAX_OPERANDS:
            raise DriftrecError(f"the filter has over {MAX_OPERANDS:,} values")
        numbers = []
        texts = []
        booleans = []
        # As with ids, 42 is "42": a file's column of sizes is text as soon as it has an "XL".
        for value in map(_operand, given):
            if isinstance(value, bool):
                booleans.append(value)
            elif isinstance(value, str):
                texts.append(value)
                if _is_whole_number(value):
                    numbers.append(float(value))
            else:
                numbers.append(float(value))
                if value == int(value):
                    texts.append(str(int(value)))
        return Choice(tuple(numbers), tuple(texts), tuple(booleans))


def _is_whole_number(text: str) -> bool:
    """Whether it is how a number that an attribute can hold is written."""
    if len(text) > 17 or not text.removeprefix("-").isdecimal():
        return False
    return str(int(text)) == text and not scalar_fault(int(text))


def _operand(given: Any) -> Any:
    value = plain_scalar(given)
    if value is None and given is not None:
        value = math.nan
    if fault := scalar_fault(value):
        raise DriftrecError(fault)
    if isinstance(value, str):
        _refuse_half_characters(value)
    return value


def _bound(operator: str, given: Any) -> float | str:
    if given is None or is_list(given) or isinstance(plain_scalar(given), bool | Mapping):
        raise DriftrecError(f"`{operator}` takes one number or text")
    value = _operand(given)
    return value if isinstance(value, str) else float(value)


def _validated(parameter: str, read: Callable[[object], object], given: object) -> object:
    try:
        fields = _named(parameter, given)
        read(fields)
    except DriftrecError as error:
        fault = str(error).removeprefix(parameter).removeprefix(": ")
        raise PydanticCustomError(parameter, "{fault}", {"fault": fault}) from None
    return fields


Where = Annotated[
    dict[str, Any],
    Field(description="Conditions on attributes and `categories`. In a query, as JSON text."),
    BeforeValidator(partial(_validated, "where", read_where)),
]
MaxPer = Annotated[
    dict[str, int],
    Field(description="The most items of each value, by attribute. In a query, as JSON text."),
    BeforeValidator(partial(_validated, "max_per", read_max_per)),
]
