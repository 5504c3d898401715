"""The session, the registry that finds it, and what its clients brought."""
