"""Settings that say how to read a file or a frame where that cannot be told from the data."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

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

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "text".encode(encoding or "utf-8")
        except LookupError as error:
            raise ValueError(str(error)) from error
        return encoding


RECOGNISE = Columns()
