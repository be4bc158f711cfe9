"""The handlers of the statements that write nothing to MongoDB."""
