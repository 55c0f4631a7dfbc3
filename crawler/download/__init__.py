"""Downloading: HTTP, DNS, TLS, proxies, cookies, credentials and the SSRF filter."""
