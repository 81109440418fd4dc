"""What a loop that started from a seed has besides: the seed's network and its events."""
