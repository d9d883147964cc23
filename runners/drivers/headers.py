"""The headers of every request to a server, whichever of our programs sends it.

A value may name variables as a shell does, and is filled in only by the process that sends it.
"""

import json
import os
from collections.abc import Mapping
from string import Template

# It takes them to a client.
VARIABLE = "INFERSWEEP_HEADERS"


def variables_in(value: str) -> list[str]:
    return Template(value).get_identifiers()


def filled(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers with their secrets, less any that is unset. A key may end in a line break."""
    given = {name: value.strip() for name, value in os.environ.items() if value.strip()}
    return {
        name: Template(value).safe_substitute(given)
        for name, value in headers.items()
        if given.keys() >= set(variables_in(value))
    }


def of_this_client() -> dict[str, str]:
    return filled(json.loads(os.environ.get(VARIABLE, "{}")))
