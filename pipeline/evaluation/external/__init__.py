"""Reads another tool's predictions, and matches them with annotated questions."""
