"""The back-end interface, and its implementations in torch."""
