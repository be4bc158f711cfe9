"""The connection and the cursor for asyncio. They run the ordinary ones on a thread."""
