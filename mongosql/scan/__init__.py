"""From a server's cursor to Arrow batches."""
