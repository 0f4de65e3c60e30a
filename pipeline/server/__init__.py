"""The HTTP server behind `vqaflow serve`, and the parts that `vqaflow label` shares."""

DEFAULT_MAX_QUEUE_LENGTH = 128  # here, so that building the command's parser imports no FastAPI
