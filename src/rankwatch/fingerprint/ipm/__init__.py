"""Readers of what IPM writes: XML logs, and the text banner in a job's output."""
