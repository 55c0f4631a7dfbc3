"""The frontier, the dupefilter and the state of a crawl, all in Redis."""
