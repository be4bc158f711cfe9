"""Converts SQL values to BSON documents and to update commands."""
