"""The trainer, which drives the loop from Kafka."""
