"""The programs we drive: build an argv, parse an output."""
