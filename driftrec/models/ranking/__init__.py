"""The ranker: sources propose items, a combiner orders them, and rules say which may be listed."""
