"""Checks each link from a job to a subscriber."""
