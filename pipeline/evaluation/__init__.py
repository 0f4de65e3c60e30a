"""Scoring: VQA accuracy, confidence intervals, calibration and the comparison of runs."""
