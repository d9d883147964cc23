"""Notes: what to know before quoting a point. docs/results.md gives each code's remedy."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Annotated

from pydantic import BeforeValidator


class NoteCode(StrEnum):
    # Requests
    FAILED_REQUESTS = auto()
    UNMEASURED_ERRORS = auto()
    STILL_OPEN = auto()
    OFF_LENGTH = auto()
    REQUESTS_LEFT_OUT = auto()
    FIELD_REPLACED = auto()
    # The load
    OVERLOADED = auto()
    ENDED_EARLY = auto()
    HELD_BACK = auto()
    THINNED_OUT = auto()
    TOO_FEW_REQUESTS = auto()
    GOODPUT_UNJUDGED = auto()
    INVALID_SUBMISSION = auto()
    SCENARIO_DIFFERS = auto()
    # The client
    CLIENT_BEHIND = auto()
    CLIENT_BOTTLENECK = auto()
    CLIENT_STRAINED = auto()
    NO_NUMBER = auto()
    # The server
    BUFFERED = auto()
    BUNDLED_CHUNKS = auto()
    UNSTEADY = auto()
    LOW_CACHE_HITS = auto()
    NO_CACHE_FIGURE = auto()
    CACHE_NOT_RESET = auto()
    NOT_IDLE = auto()
    NO_COUNTER = auto()
    STARVED_WORKER = auto()
    THINKING_UNKNOWN = auto()
    NOTHING_ACCEPTED = auto()
    RANDOM_DRAFTS = auto()
    IMAGE_UNUSED = auto()
    # GPUs and power
    GPUS_UNREAD = auto()
    POWER_OF_OTHER_GPUS = auto()
    POWER_UNDERSAMPLED = auto()
    NO_POWER = auto()
    # Accuracy
    CUT_OFF_ANSWERS = auto()
    EMPTY_ANSWERS = auto()
    FAILED_QUESTIONS = auto()
    UNREAD_ANSWERS = auto()
    FILTERS_DISAGREE = auto()
    TWIN_FAILED = auto()
    # The gate
    FLAGGED = auto()
    # From another tool's file, or from a run of a format before 4
    OTHER = auto()


@dataclass(frozen=True)
class Note:
    code: NoteCode
    text: str

    def __str__(self) -> str:
        return self.text


def _upgraded(stored: object) -> object:
    """Before format 4 a note was only its text. Only one kind of those is ever acted on."""
    if not isinstance(stored, str):
        return stored
    of_the_client = stored.startswith(("the client sustained", "the client was a bottleneck"))
    is_bottleneck = of_the_client and "the last requests ran alone" not in stored
    return Note(NoteCode.CLIENT_BOTTLENECK if is_bottleneck else NoteCode.OTHER, stored)


StoredNote = Annotated[Note, BeforeValidator(_upgraded)]
