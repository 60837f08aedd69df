"""The subscribers' port."""
