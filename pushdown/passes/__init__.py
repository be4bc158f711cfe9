"""The planner's passes, one in each file. `planner.py` gives their order."""
