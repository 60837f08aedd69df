"""The data that passes between the parts, and its formats."""
