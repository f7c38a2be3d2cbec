"""The command line: options, logging and exit codes."""
