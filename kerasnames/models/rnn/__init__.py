"""The built-in branch: Embedding → LSTM → Dense, averaged over the members of an ensemble."""
