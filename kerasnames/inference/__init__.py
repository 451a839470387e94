"""Prediction in NumPy. Only a custom network imports TensorFlow, and only `to_keras` Keras."""
