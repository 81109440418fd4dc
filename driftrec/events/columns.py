"""Settings that say how to read a file or a frame where that cannot be told from the data."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, field_validator

NO_COLUMN = "none"


class Columns(BaseModel):
    """The settings for reading files and frames.

    Which column holds what, and how its values are written. Unset fields are recognised.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    user: int | str | None = None
    """The column of user ids: its name, or its position counted from 1."""

    item: int | str | None = None
    """The column of item ids: its name, or its position counted from 1."""

    rating: int | str | None = None
    """The column of ratings: its name, its position, or `none` to read no ratings."""

    timestamp: int | str | None = None
    """The column of times: its name, its position, or `none` to keep the order of the rows."""

    type: int | str | None = None
    """The column of event types: its name, its position, or `none` to read no types."""

    session: int | str | None = None
    """The column whose id stands in for a missing user, and is merged into one who is there: its
    name, its position, or `none`."""

    no_rating: FiniteFloat | None = None
    """A number that stands for "not rated", such as -1. Its rows are events without a rating."""

    missing: str = r"NA,N/A,n/a,#N/A,<NA>,NULL,null,(null),\N,None,NaN,nan,NaT,undefined"
    """The marks of a missing value, with commas between them."""

    most_rejected: float = Field(default=0.25, ge=0, le=1)
    """Stop when a greater share of a file's rows is bad. Two bad rows more are always allowed."""

    time_format: str | None = Field(
        default=None, pattern=r"^(seconds|milliseconds|spreadsheet|day-first|month-first)$|%"
    )
    """`seconds`, `milliseconds`, `spreadsheet` (days since 1900), `day-first`, `month-first`, or a
    strptime pattern such as `%Y%m%d`."""

    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of the ratings. The other mark may then group thousands."""

    separator: Literal["::", "tab", ";", ",", "|", "space"] | None = None
    """What stands between the fields of a text file."""

    header: bool | None = None
    """Whether a text file has a row of column names."""

    encoding: str | None = None
    """The encoding of a text file that is not UTF-8, such as `latin-1` or `utf-16`."""

    @property
    def null_markers(self) -> list[str]:
        return ["", *self.missing.split(",")]

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "text".encode(encoding or "utf-8")
        except LookupError as error:
            raise ValueError(str(error)) from error
        return encoding


RECOGNISE = Columns()
