"""JSON that Python's parser may accept, though its own functions cannot recurse that far."""

DEPTHS = (2000, 20_000)


def nested_json(depth):
    return "[" * depth + "]" * depth, '{"a":' * depth + "1" + "}" * depth
