"""MySQL's dialect: its statements, functions and variables, translated for the driver."""
