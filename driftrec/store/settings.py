from pydantic import BaseModel, ConfigDict, Field


class CheckpointSettings(BaseModel):
    """The settings for when a trainer saves its state."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    interval: float = Field(
        0.05, gt=0, description="Least seconds between checkpoints, or updates for replicas."
    )
    write_rate: float = Field(
        0.25, gt=0, description="Megabytes a second that checkpoints may write, over time."
    )
    share: float = Field(
        0.04,
        gt=0,
        le=1,
        description="Most of its time that a trainer that is behind spends on them.",
    )
    erase_within: float = Field(
        600,
        ge=0,
        description="Most seconds from an erasure until the store holds nothing of the user.",
    )
    scrub_rate: float = Field(
        4, gt=0, description="Most megabytes a second that are read back to look for damage."
    )
    lease: float = Field(
        10, ge=0.5, description="Seconds after which a standby takes over on Redis."
    )
