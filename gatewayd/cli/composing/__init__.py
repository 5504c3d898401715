"""What goes to the agent: the text, the files, and the choice of model, mode and options."""
