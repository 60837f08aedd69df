"""From a finding to its cause, culprit and type."""
