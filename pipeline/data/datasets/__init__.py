"""The data sets: locating, downloading and reading questions, annotations and images."""
