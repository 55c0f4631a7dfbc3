"""The `webatlas` command: argument parsing, subcommands and terminal output."""
