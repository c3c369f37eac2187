"""Files, tables, the CPU, compiling, child processes, and importing the user's code."""
