"""Recipes, planning, the supervisor, the monitor, run folders and the CLI."""
