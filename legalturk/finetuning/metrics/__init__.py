"""Loading scripts for `evaluate.load(path)`, which takes a file with one metric."""
