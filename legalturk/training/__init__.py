"""`PackedTrainer`, and the training run that the commands build on it."""
