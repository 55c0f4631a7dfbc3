"""Build results: their on-disk layout, writers and readers."""
