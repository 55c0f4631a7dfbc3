"""Worker coordination: joining a crawl, the main loop, seed injection and monitoring."""
