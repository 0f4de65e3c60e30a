"""The work directory: published runs, `status`, `clean` and `doctor`."""
