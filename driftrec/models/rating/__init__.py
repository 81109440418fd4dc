"""The learners that predict ratings."""
