"""Devices, process groups and self-checks."""
