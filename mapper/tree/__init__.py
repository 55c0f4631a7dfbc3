"""Assigns every page a site and a parent. docs/site-maps.md explains the method."""

from webatlas.mapper.tree.model import PageInput, TreePosition
from webatlas.mapper.tree.tree_builder import TREE_METHODS, TREE_VERSION, build_site_trees

__all__ = ["TREE_METHODS", "TREE_VERSION", "PageInput", "TreePosition", "build_site_trees"]
