"""Real parts for the tests to drive."""
