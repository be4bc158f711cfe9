"""Shares work among processes through leases in a DynamoDB table, independently of MongoDB."""
