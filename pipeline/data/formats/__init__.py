"""Parsers of the public benchmarks' question, annotation and answer files."""
