"""One query, read in parts by many processes."""
