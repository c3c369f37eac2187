"""What changes along a run: schedules, the step size, the horizon, habits and averaging."""
