"""Reading what people type, and saying where it is wrong."""
