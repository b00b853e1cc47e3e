"""From files as hospitals export them to studies."""
