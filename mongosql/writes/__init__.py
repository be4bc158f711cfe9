"""Statements that change data, collections and stored mappings."""
