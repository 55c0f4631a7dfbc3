"""Data models that several packages exchange or store."""
