"""Results, materialized or streamed, and the readers that hand out their rows."""
