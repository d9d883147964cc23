"""Scripts that run in the clients' environment, so they import nothing of infersweep."""
