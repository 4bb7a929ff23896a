"""One module for each command. Each is a function of that command's options."""
