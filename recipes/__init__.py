"""Shipped recipes, model families and cluster profiles."""
