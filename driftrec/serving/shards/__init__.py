"""Serving a sharded state. A server of a state without shards runs none of this."""
