"""Rewrites a query so that each use of a mixed field reads the kind that the use needs."""
