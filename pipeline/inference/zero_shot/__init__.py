"""Answers questions with a pretrained vision-language model (VLM) alone."""
