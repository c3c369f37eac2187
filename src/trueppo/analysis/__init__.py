"""From the results of trials to statistics and a report."""
