"""Decides whether a point is ok. Nothing here touches a process or a file."""
