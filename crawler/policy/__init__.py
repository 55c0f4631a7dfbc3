"""Crawl policy: options, scope, admission, and detection of traps and placeholder pages."""
