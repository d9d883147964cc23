"""From the results so far to what is worth measuring next. Nothing here does any I/O."""
