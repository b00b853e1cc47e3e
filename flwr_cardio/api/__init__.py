"""The typed function behind each command."""
