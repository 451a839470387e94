"""Metrics, confidence intervals and paired comparisons, computed from arrays of probabilities.

Nothing here runs a model: the caller passes its probabilities, or a function that returns them.
"""
