"""Runs a table of variants over several seeds, and tabulates the results."""
