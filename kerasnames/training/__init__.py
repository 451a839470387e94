"""Train a calibrated model from settings. `trainer.Trainer` is the entry point."""
