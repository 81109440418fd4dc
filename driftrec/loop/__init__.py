"""The prequential loop and all that it keeps. It does no I/O."""
