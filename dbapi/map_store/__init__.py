"""`MapStore`: a collection as a Python mapping."""
