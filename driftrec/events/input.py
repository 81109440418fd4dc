"""Settings that say how the messages of a topic are to be read."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, SecretStr, field_validator

from driftrec.events.meaning import Word
from driftrec.nesting import flattened

ROLES = ("user", "item", "rating", "timestamp", "type")
VISITOR_FIELD = "merged_from"
"""Beside the default field for the user, it holds a visitor's id."""


class InputSettings(BaseModel):
    """The settings for reading messages.

    A field is named by its path in a JSON or Avro message, such as `payload.user.id`. Of several
    paths, with commas between them, the first that a message has is read. Of the user's, the last
    that it has is a visitor, whose history goes to the first.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    user: str = Field(
        "user",
        description="The field with the user's id, or `@key`. With `ACCOUNT,VISITOR`, a message "
        "that has both is a login.",
    )
    item: str = Field(
        "item", description="The field with the item's id. A list gives an event for each."
    )
    rating: str = Field("rating", description="The field with the rating, where there is one.")
    timestamp: str = Field(
        "timestamp", description="The field with the time: seconds, milliseconds or ISO text."
    )
    type: str = Field("type", description="The field with the event's type, where there is one.")
    types: dict[str, FiniteFloat | Word] = Field(
        {},
        description="What a type means, in files and the API too: `view`, `intent`, `purchase`, "
        "`dislike`, `ignore`, a rating, `keep` for the event as it is, or `erase` for its user.",
    )
    schema_registry: SecretStr | None = Field(
        None, description="URL of a Schema Registry, with any `user:password@`, for Avro messages."
    )
    most_rejected: float = Field(
        0.99, gt=0, le=1, description="Stop when a greater share of the messages is rejected."
    )

    @property
    def mapping(self) -> str:
        """The settings that say what is read from a message."""
        return self.model_dump_json(exclude={"schema_registry", "most_rejected"})

    def paths(self, role: str) -> list[list[str]]:
        """Those of one of the `ROLES`, each as the names that lead to its field."""
        given: str = getattr(self, role)
        if given == "none":
            return []
        if given == role == "type" and any(
            path[0] == "type" for other in ROLES[:-1] for path in self.paths(other)
        ):
            return []  # the default gives way to a field that was named
        return [path.strip().split(".") for path in given.split(",")]

    @property
    def visitor_paths(self) -> list[list[str]]:
        """The first of these that a message has is its visitor, unless that is its user."""
        if self.user != "user":
            return self.paths("user")[:0:-1]
        is_taken = any(path[0] == VISITOR_FIELD for role in ROLES for path in self.paths(role))
        return [] if is_taken else [[VISITOR_FIELD]]

    @field_validator(*ROLES, mode="before")
    @classmethod
    def _paths_may_be_a_list(cls, given: Any) -> Any:
        return ",".join(map(str, given)) if isinstance(given, list | tuple) else given

    @field_validator("types", mode="before")
    @classmethod
    def _types_may_have_dots(cls, given: Any) -> Any:
        return flattened(given)
