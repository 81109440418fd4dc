"""The questions that the HTTP API and the Python API ask of a loop."""
