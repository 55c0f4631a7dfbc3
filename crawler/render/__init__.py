"""JavaScript rendering in Chromium. The entry point is `renderer`; see docs/rendering.md."""
