"""Applies `sizing` to recipes: it finds a model's files, and reads a launch's flags."""
