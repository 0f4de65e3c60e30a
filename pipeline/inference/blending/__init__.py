"""Combines the probabilities of a network with those of a kernel regression and of a VLM."""
