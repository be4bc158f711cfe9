"""What tables there are, and their schemas."""
