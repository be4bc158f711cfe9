"""Reads aggregation cursors as raw bytes, in ranges, and resumes those that are lost."""
