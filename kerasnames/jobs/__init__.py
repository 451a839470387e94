"""Run long jobs: worker processes, the scheduler, runtime estimates and resumable state on disk."""
