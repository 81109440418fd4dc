"""What a checkpoint holds, whether it fits a command, and how older formats are read."""
