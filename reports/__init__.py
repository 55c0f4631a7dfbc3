"""Output derived from a crawl: audits, comparisons, exports, lookups, maps and verdicts."""
