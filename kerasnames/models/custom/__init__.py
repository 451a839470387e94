"""The custom branch: a user's Keras network, stored as frozen TensorFlow graphs."""
