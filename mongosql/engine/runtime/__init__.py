"""What every statement needs: a time limit, cancellation, and PEP 249's errors."""
