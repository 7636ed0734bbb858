"""The `adp` command. Each file is one subcommand, and imports what is slow only once it runs."""
