"""The names of the topics that driftrec keeps beside a user's own."""


def control_topic(topic: str) -> str:
    """Where driftrec's own writes go, since it never writes to a user's topic."""
    return f"{topic}.driftrec"


def dead_letter_topic(topic: str) -> str:
    return f"{control_topic(topic)}.rejected"


def exchange_topic(topic: str, shards: int) -> str:
    """What shards tell each other. Each reads the partition that has its number."""
    return f"{control_topic(topic)}.shards-{shards}"


def archive_topic(topic: str) -> str:
    """A compacted copy of the control topic's item details, hides and erasures."""
    return f"{control_topic(topic)}.archive"
