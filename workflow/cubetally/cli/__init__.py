"""The `cubetally` command: a module for each subcommand."""
