"""A new loop: cold, or from the seed that the settings name."""

import logging

from driftrec.consumers.loop import Loop
from driftrec.errors import needs_extra
from driftrec.settings import Settings

_LOG = logging.getLogger(__name__)


def new_loop(settings: Settings) -> Loop:
    if (folder := settings.seeding.folder) is None:
        return Loop(settings)
    with needs_extra("torch"):
        from driftrec.search_offline.seed import load_seed
        from driftrec.seeding.planting import grow
    seed = load_seed(folder)
    _LOG.info("Seeding with %s events from %s.", f"{len(seed.events):,}", folder)
    return grow(seed, settings)
