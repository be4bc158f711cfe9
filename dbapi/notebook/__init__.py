"""The `%sql` magic for IPython and Jupyter."""
