"""Site audit checks for references, page metadata and section assignment."""
