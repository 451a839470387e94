"""Export and verify the SavedModel, and write the configuration files of TF Serving."""
