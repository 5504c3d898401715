"""The process that stands between the daemon and each agent."""
