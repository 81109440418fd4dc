"""The sources. Each learns from events, proposes items, and describes the shortlisted ones."""
