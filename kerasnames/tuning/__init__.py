"""Search spaces, Keras Tuner's oracles, and jobs on disk."""

# Here, so that the command line can list them without importing NumPy.
STRATEGIES = ("hyperband", "bayesian", "random", "grid")
