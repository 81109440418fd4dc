"""Reading events from files, and writing predictions."""
