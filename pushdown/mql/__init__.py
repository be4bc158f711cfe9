"""SQL expressions translated into MongoDB's filters, stages and accumulators."""
