"""Label tables: the CSV files that `vqaflow label` and the server's corrections are stored in."""
