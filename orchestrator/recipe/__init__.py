"""Recipes, which say what to serve and measure, and cluster profiles, which say where."""
