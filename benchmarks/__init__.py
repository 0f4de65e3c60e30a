"""Benchmarks of every stage against a baseline: `python -m benchmarks`."""
