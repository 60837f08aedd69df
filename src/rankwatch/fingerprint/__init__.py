"""Tells which code ran, from its MPI profile."""
