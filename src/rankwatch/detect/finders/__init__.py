"""One module a finder. The engine runs every subclass of `Finder` that is defined here."""
