"""Batching of image features and question tokens on the device, for training and prediction."""
