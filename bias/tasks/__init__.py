"""Downstream tasks: measures on labeled data, for the utility of an embedding and for its extrinsic bias."""
