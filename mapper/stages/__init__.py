"""Build stages: from the catalogue to the link graph, site trees and ranks."""
