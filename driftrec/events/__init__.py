"""Events: their batch, what makes one valid, and what its fields mean."""
