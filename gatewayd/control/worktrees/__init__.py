"""Sessions' worktrees, and the changes in them."""
