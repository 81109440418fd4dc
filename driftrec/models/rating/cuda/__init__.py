"""The rating learners on an NVIDIA GPU. docs/gpu.md explains how the work is divided."""
