"""Pretrained image and text encoders. Importing this package does not import torch."""
