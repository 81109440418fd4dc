"""A trainer that learns one shard of the users. A trainer without shards runs none of this."""
