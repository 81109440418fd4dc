"""The learners, and what the tuner needs of each."""
