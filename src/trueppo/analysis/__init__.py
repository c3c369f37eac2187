"""From run folders and other libraries' logs to scores, statistics and a report."""
