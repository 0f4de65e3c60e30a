"""The plan, the in-process runner, the Luigi adapter and preflight."""
