"""The cache: HDF5 artifacts named by their cache keys, code hashes, and leases on files in use."""
