"""What fits on a GPU, and a guess at its speed. Nothing here touches a process or a file."""
