"""Code that every package shares: errors, data models, parsers and utilities."""
