"""The compiled training loop. Importing a module of this package imports Keras."""
