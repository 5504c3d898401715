"""Following a session live, for `prompt` and `attach`."""
