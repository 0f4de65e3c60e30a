"""Training: the job, its loop and step, validation, early stopping and checkpoints."""
