"""Pure: which flags a search tries next, and which it keeps. docs/methods.md gives the method."""
