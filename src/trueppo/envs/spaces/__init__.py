"""The only code that knows about nesting, `start` offsets and dtypes."""
