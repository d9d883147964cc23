"""From recipes and a cluster to jobs and points. Nothing here starts a server."""
