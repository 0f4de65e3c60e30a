"""Settings of the networks and question encoders. No module here imports torch."""
