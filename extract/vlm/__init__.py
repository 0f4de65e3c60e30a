"""Pretrained vision-language models (VLMs) that answer questions about an image."""
