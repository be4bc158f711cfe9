"""SQL and schemas become a plan. Nothing here does I/O; `planner.py` lists the passes."""
