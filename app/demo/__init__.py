"""The small generated web that `webatlas demo` crawls."""
