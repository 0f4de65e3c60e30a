"""The stages of the pipeline, and the libraries that they are built from."""
