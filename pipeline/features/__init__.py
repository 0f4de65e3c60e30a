"""Extraction, storage, import and export of image features and text embeddings."""
