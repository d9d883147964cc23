"""Has each engine's own parser judge its commands, before a GPU is held."""
