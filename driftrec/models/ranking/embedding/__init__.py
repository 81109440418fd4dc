"""Vectors for users and items, learned by sampled softmax."""
