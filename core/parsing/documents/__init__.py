"""PDF and Office files, which the crawl reads for links and the build for text."""
