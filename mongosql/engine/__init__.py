"""Runs statements. `select.py` shows the stages of a query: parse, bind, plan, run."""
