"""Classify male names, female names and words, with the LSTM of words.py."""

from words import main

if __name__ == "__main__":
    main(__doc__, "set:male-female-word")
