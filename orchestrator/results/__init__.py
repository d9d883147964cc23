"""`Row`, the one form of a measured point: from a run, and to and from other tools' files."""
