"""Computes the verdict for each seed, and attributes pages to seeds."""
