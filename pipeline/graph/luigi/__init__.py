"""Runs the stages as Luigi tasks."""
