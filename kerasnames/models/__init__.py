"""The settings of a model, and its branches: `rnn`, `custom`, `encoder` and `ngrams`."""
