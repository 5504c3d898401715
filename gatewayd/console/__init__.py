"""The web console: static files, and a plain client of the public methods."""
