"""Item pipelines: link extraction, rendering, placeholder and duplicate detection, and storage."""
