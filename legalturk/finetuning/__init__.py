"""Fine-tuning runs. Everything that depends on the task is in `legalturk.tasks`."""
