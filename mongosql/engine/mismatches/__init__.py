"""What a statement does when a stored value does not fit its column's type."""
