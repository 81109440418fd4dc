from typing import Annotated, Any, Literal

from pydantic import Field, field_validator
from pydantic_settings import NoDecode

from driftrec.models.ranking.embedding.learner import EmbeddingSettings

Source = Literal["covisits", "trends", "embedding", "own", "content"]


class RankerSettings(EmbeddingSettings):
    """The embedding's settings, and those that say what may be listed and how much is scored."""

    liked_from: float | Literal["auto"] | None = Field(
        "auto",
        description="The least rating that counts as liking. `auto` finds it from the ratings, "
        "and with `none` every rating does.",
    )
    repeats: bool | Literal["auto"] = Field(
        "auto",
        description="Whether to list items that the user has had. `auto` lists them as high as "
        "people come back to them, unless they are rated.",
    )
    exploration: float = Field(
        0.0625, ge=0, le=1, description="Share of the lists in which one place tries a new item."
    )
    near_copies: int = Field(
        4, ge=1, le=10, description="Most items with nearly the same title in a list's first ten."
    )
    without: Annotated[tuple[Source, ...], NoDecode] = Field(
        (), description="Sources that propose and describe nothing, to measure what they add."
    )
    score_every: int | None = Field(
        None, ge=1, description="Rank one event in this many. By default all at first, then fewer."
    )

    @property
    def of_embedding(self) -> EmbeddingSettings:
        return EmbeddingSettings(**self.model_dump(include=set(EmbeddingSettings.model_fields)))

    @field_validator("without", mode="before")
    @classmethod
    def _list_of_names(cls, given: Any) -> Any:
        return given.replace(",", " ").split() if isinstance(given, str) else given

    @field_validator("liked_from", mode="before")
    @classmethod
    def _none_as_text(cls, given: Any) -> Any:
        return None if given == "none" else given
