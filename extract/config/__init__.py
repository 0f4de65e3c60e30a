"""Settings of the image encoders. Importing a module of this package does not import torch."""
