"""The subcommands. They import their dependencies lazily, to keep startup fast."""
