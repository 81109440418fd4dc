"""How an object declares its state. Checkpoints, erasure, expiry and tuning follow from that.

    class Counts(Stateful):
        users: Rows = stored("users", per="user")
        _progress: Progress = stored("progress")

A stored attribute holds `Rows`, a small array, a dataclass, a pydantic model, another `Stateful`,
or None. Its stored name is part of the format, and the attribute's name is not.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from driftrec.compute.jit import Array
from driftrec.tables.rows import Rows

Side = Literal["user", "item"]
SIDES: tuple[Side, ...] = ("user", "item")


@dataclass(frozen=True)
class Declaration:
    """What `stored` was told about one attribute."""

    name: str
    per: Side | None = None
    """Whose row numbers index this table."""
    columns: Mapping[str, int] = field(default_factory=dict)
    rows: Mapping[str, int] = field(default_factory=dict)
    """Both name the places of an array whose dtype has no fields."""
    resizable: bool = False
    """Whether the width of its rows can change during the life of a state."""


def stored(name: str, **facts: Any) -> Any:
    """Declare an attribute of a `Stateful` class. `facts` are the fields of `Declaration`."""
    return Declaration(name, **facts)


class Stateful:
    """An object whose `stored` attributes are all that a restart needs of it."""

    DECLARED: ClassVar[dict[str, Declaration]] = {}
    """By attribute, inherited ones first."""
    _DECLARED_HERE: ClassVar[dict[str, Declaration]]

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        own = {name: each for name, each in vars(cls).items() if isinstance(each, Declaration)}
        for name in own:
            delattr(cls, name)
        cls._DECLARED_HERE = own
        cls.DECLARED = {}
        for base in reversed(cls.__mro__):
            cls.DECLARED |= vars(base).get("_DECLARED_HERE", {})

    def restored(self) -> None:
        """Called once stored attributes have been replaced or changed from outside."""

    def tables(self, per: Side | None) -> dict[str, Rows]:
        """Its own tables that users or items index, or with None the others, by attribute.

        One of users may be `SparseRows`.
        """
        named = {name: getattr(self, name) for name, d in self.DECLARED.items() if d.per == per}
        return {name: value for name, value in named.items() if per or isinstance(value, Rows)}

    def forget(self, users: Array, items: Array) -> None:
        """Wipe these rows here and in every part, so that new ids can have them.

        A class extends this if its tables also hold row numbers as values.
        """
        for side, rows in zip(SIDES, (users, items), strict=True):
            for table in self.tables(side).values():
                table.put(rows[rows < table.size], 0)
        for attribute in self.DECLARED:
            part = getattr(self, attribute)
            if isinstance(part, Stateful):
                part.forget(users, items)


class Leaf(NamedTuple):
    """A stored attribute that holds data, and where it is found."""

    path: str
    owner: Stateful
    attribute: str

    @property
    def value(self) -> Any:
        return getattr(self.owner, self.attribute)

    @property
    def declaration(self) -> Declaration:
        return self.owner.DECLARED[self.attribute]


def leaves(owner: Stateful, prefix: str = "") -> Iterator[Leaf]:
    """All the data under `owner`. A path is the stored names that lead there, joined by dots."""
    for attribute, declaration in owner.DECLARED.items():
        value = getattr(owner, attribute)
        path = prefix + declaration.name
        if isinstance(value, Stateful):
            yield from leaves(value, f"{path}.")
        elif value is not None:
            yield Leaf(path, owner, attribute)


def all_tables(root: Stateful) -> list[Rows]:
    return [leaf.value for leaf in leaves(root) if isinstance(leaf.value, Rows)]


def state_bytes(root: Stateful) -> int:
    return sum(rows.used.nbytes for rows in all_tables(root))
