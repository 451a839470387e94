"""Normalise names and turn them into token ids."""
