"""Text for people: safe for a terminal, and with no connection to the daemon."""
