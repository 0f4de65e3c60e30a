"""Question encoders, which map tokens to one hidden state of the network's width per token."""
