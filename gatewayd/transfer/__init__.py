"""Export and import of sessions.json."""
