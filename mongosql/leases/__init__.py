"""Work shared among processes through a DynamoDB table. Nothing here knows MongoDB."""
