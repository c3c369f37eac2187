"""The plan: the one place where what was given becomes what runs."""
