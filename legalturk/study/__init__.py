"""Compare pre-training objectives and corpus sizes over several seeds, as in Tables 8 and 10 of the paper."""
