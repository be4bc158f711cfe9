"""The SQLAlchemy dialect."""
