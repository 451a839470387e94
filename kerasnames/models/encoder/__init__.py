"""The pretrained branch: a frozen name encoder, and a linear classifier on its features."""
