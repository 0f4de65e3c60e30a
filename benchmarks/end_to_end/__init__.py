"""The wall time of the whole pipeline by part, and its projection to the size of VQA v2."""
