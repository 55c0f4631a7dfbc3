"""Extracts the main text, Markdown, language and fingerprints of a page or a document."""
