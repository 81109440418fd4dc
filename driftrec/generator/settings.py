"""What a synthetic stream looks like, and the named presets."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class GeneratorSettings(BaseModel):
    """The shape of a synthetic stream. The defaults are the `demo` preset."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    users: int = Field(default=2_000, ge=1, le=10_000_000)
    """Number of users (the paper's N)."""
    items: int = Field(default=500, ge=1, le=10_000_000)
    """Number of items (M)."""
    features: int = Field(default=6, ge=1, le=4_096)
    """Number of features before the first drift (K0)."""
    zipf_exponent: float = Field(default=0.6, ge=0, le=10)
    """How fast feature sizes fall off (alpha). At 0 everyone has every feature."""
    uniform_attachment: float = Field(default=0.9, ge=0, le=1)
    """Chance that a feature picks a neighbour uniformly rather than by degree (p)."""

    chunk_size: int = Field(default=2_000, ge=1, le=1_000_000_000)
    """Events in a chunk, the unit of `chunks` and `drift_every`."""
    chunks: int | None = Field(default=None, ge=1, le=10**12)
    """Length of the stream in chunks. None is a stream without end."""
    events_per_second: float = Field(default=1_000, ge=0.001, le=1e9)
    """Spacing of the timestamps. It does not slow the generator down."""

    drift_every: int = Field(default=300, ge=0, le=10**12)
    """Chunks between drifts. 0 is never."""
    features_added: int = Field(default=3, ge=0, le=4_096)
    """Features that each drift adds."""
    features_removed: int = Field(default=3, ge=0, le=4_096)
    """Features that each drift then eliminates, oldest first. The last one always stays."""
    max_features: int = Field(default=512, ge=1, le=4_096)
    """A drift eliminates further features if it would leave more than this."""
    edge_addition: float = Field(default=1, ge=0, le=1)
    """Chance that an edge to a new feature is added rather than moved from another (p_a)."""
    edge_deletion: float = Field(default=1, ge=0, le=1)
    """Chance that an edge of an eliminated feature is deleted rather than rewired (p_d)."""
    uniform_rewiring: float = Field(default=1, ge=0, le=1)
    """Chance that a rewired edge picks its feature uniformly rather than by degree (p_r)."""

    min_rating: float = Field(default=1, ge=-1e6, le=1e6)
    """Rating of an item that shares no feature with the user."""
    max_rating: float = Field(default=5, ge=-1e6, le=1e6)
    """Rating of an item all of whose features the user has."""
    noise: float = Field(default=0.25, ge=0, le=1e6)
    """Standard deviation of the Gaussian noise on each rating."""
    rounding: bool = True
    """Whether ratings are rounded to whole numbers."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.min_rating >= self.max_rating:
            raise ValueError("min_rating must be below max_rating")
        if self.features > self.max_features:
            raise ValueError(f"features must not exceed max_features ({self.max_features})")
        return self


class ShopSettings(BaseModel):
    """The size of a synthetic shop. The defaults are the `shop` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    users: int = Field(default=2_000, ge=1, le=1_000_000)
    """Number of customers, without the bot."""
    items: int = Field(default=1_000, ge=100, le=1_000_000)
    """Number of items."""
    categories: int = Field(default=20, ge=2, le=20)
    """Number of categories, over which the items are spread evenly."""
    visits: int = Field(default=15_000, ge=1, le=1_000_000)
    """Number of visits. One gives about eight events."""
    days: int = Field(default=60, ge=1, le=3_650)
    """The time over which the visits are spread."""
    bot_views: int = Field(default=3_000, ge=0, le=1_000_000)
    """How often the bot views its item, in the last quarter of the time."""


def _paper_experiment(uniform_attachment: float, drift_probability: float) -> GeneratorSettings:
    return GeneratorSettings(
        users=10_000,
        items=2_000,
        features=100,
        zipf_exponent=1.1,
        uniform_attachment=uniform_attachment,
        chunk_size=2_000,
        chunks=8_000,
        drift_every=2_000,
        features_added=100,
        features_removed=0,
        edge_addition=drift_probability,
        edge_deletion=drift_probability,
        uniform_rewiring=drift_probability,
        noise=0,
    )


SHOP = "shop"
"""The preset that has `ShopSettings`."""

PRESETS: dict[str, GeneratorSettings] = {
    "demo": GeneratorSettings(),
    "paper-1": _paper_experiment(uniform_attachment=1, drift_probability=1),
    "paper-2": _paper_experiment(uniform_attachment=0.9, drift_probability=0.5),
}
