"""Reading a user's files into checked cases. Nothing here imports torch."""
