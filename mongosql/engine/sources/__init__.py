"""The kinds of table. Each implements `TableProvider`, which `provider.py` defines."""
