"""Reading back what a file gave."""


def events_of(file):
    return [tuple(row.values())[:4] for batch in file for row in batch.to_pylist()]


def column(file, name):
    return [value for batch in file for value in batch[name].to_pylist()]
