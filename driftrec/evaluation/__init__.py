"""Running the loop over a source without Kafka, and showing how it went."""
