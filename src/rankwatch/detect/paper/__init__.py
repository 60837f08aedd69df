"""The published method, for `--method paper`."""
