"""The commands. Each parses its options, calls the daemon, and prints."""
