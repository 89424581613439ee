"""Builds a cleaned, deduplicated corpus from documents, and tokenizes it into memory-mapped files."""
