"""The commands, which call the Python API. Each imports what it needs, to keep `--help` quick."""
