"""VQA networks: torch modules that do no I/O. Importing this package does not import torch.

Tensor shapes use these letters unless a module defines its own: B is the batch size, K the region
count, T the token count, C the input feature width, D `settings.width`, and H the head count.

The attribute names of submodules, parameters and buffers are keys in model files and checkpoints,
so they must not be renamed.
"""
