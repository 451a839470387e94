"""The stored model: its format, versions and model card."""
