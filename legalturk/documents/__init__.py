"""Readers that extract the text of document files. `formats.read_documents` is the entry point."""
