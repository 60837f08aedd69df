"""Starts a job under a private daemon, for `run` and for campaigns."""
