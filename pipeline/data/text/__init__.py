"""Question tokenization, word vectors, and the tokenized training set."""
