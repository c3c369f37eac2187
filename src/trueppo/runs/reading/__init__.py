"""Run folders and other libraries' logs, read back for `report` and `diagnose`."""
