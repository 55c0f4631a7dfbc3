"""Parsers for URLs, domains, HTML, robots.txt, sitemaps, seed files and documents."""
