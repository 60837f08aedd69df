"""Fits and scores the model that tells which code ran."""
