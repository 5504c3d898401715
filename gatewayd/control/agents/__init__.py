"""Agent processes: which there are, starting and ending them, and the live agent that serves a session."""
