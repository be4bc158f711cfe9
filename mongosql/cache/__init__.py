"""Local columnar copies of collections, which the change stream keeps current."""
