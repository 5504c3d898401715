"""What one session may do with another: spawn it, send to it, and collect its results."""
