"""One module a command. Heavy imports wait until the command runs."""
