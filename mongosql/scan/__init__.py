"""Reads MongoDB cursors as raw bytes and decodes them to Arrow batches."""
