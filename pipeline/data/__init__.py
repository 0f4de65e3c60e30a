"""Data sets, tables, tokenization, splitting and batch loading."""
