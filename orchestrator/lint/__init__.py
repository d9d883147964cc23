"""Finds what would waste an allocation or spoil a number, before a GPU is held."""
