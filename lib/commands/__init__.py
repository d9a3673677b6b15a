"""One module for each `workshop` command."""
