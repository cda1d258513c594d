"""Task embeddings and labels, read from the user's files."""
