"""Pre-training: the objectives of the LegalTurk paper, their data collator, and the training run."""
