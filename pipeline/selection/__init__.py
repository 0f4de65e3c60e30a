"""Selects the images to label next, and the labels to review."""
