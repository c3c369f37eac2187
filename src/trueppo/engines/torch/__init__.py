"""The reference engine: any network, on any device."""
