"""Messages of every format, and seeded ways to damage them."""


class Envelope:
    """A message's key and headers, as the Kafka client gives them."""

    def __init__(self, key=None, headers=None):
        self.key = lambda: key
        self.headers = lambda: headers
