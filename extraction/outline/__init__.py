"""Reduces a page to its outline: its links, their layout and its declared parents."""

from webatlas.extraction.outline.model import OUTLINE_VERSION, Outline
from webatlas.extraction.outline.reader import create_document_outline, read_outline

__all__ = ["OUTLINE_VERSION", "Outline", "create_document_outline", "read_outline"]
