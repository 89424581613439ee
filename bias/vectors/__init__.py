"""Word embeddings: the in-memory class, nearest-neighbor search and the file formats."""
