"""Derives the link graph, sites, trees and ranks from a stored crawl."""
