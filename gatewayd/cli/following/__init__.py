"""Following a session live, for `prompt` and `attach`, and reading what came before."""
