"""Sessions, runs, runtimes, approvals and sub-agents: what the daemon does, whoever asks."""
