"""Custom Keras models: send a `build` function to the workers, then check, fit and freeze it."""
