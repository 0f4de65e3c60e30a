"""Calibration, out-of-distribution (OOD) detection and abstention, in NumPy for every back end."""
