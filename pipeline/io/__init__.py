"""Files, locks, HDF5, hashes, archives and downloads, independent of questions and models."""
