"""The ways in which a server can fail a request."""


class NotReady(Exception):
    """The server did not answer as it should, but it may yet."""


class ServerError(NotReady):
    """The server is up, and answers with an error of its own."""


class Refused(Exception):
    """The server understood the request and will never serve it."""
