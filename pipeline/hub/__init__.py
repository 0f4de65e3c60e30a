"""Uploads a model to the Hugging Face Hub, with a generated model card."""
