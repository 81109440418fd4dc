"""Events as Kafka messages: Arrow, JSON and Avro."""
