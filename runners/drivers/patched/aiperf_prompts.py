"""Makes each prompt of a fixed load at the moment when it is sent.

aiperf would build all of a point's prompts before its first request, while the GPUs wait. Here
its data set holds only placeholders, which a worker fills in.
"""

import bisect
import itertools
import json
import mmap
import random
import re
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

# So many requests get lengths of their own from aiperf. Later ones have the same lengths again.
MOST_LENGTHS = 1000
# The text is cut into passages of so many words, of which so many are kept.
PASSAGE_WORDS, PASSAGES = 32, 4000
# A prompt opens with at least so many random words, which are chosen among at least so many.
OPENING_WORDS, LEAST_WORDS, MOST_WORDS = 4, 100, 2000
TRIED_LENGTHS = (1, 100, 1000)
_PLACEHOLDER = re.compile(r"<(\d+) tokens of (.+)>")


@dataclass(frozen=True)
class Corpus:
    """Gives text of an exact number of tokens with no call to the tokenizer.

    Tokenizers split text at its spaces first, so the tokens of passages add up. A prompt is a run
    of `passages`. Random `words` of one token each stand before it, which make up its length and
    keep it from sharing a prefix with any other. `before` counts the tokens ahead of each passage.
    """

    words: Sequence[str]
    passages: Sequence[str]
    before: Sequence[int]

    @classmethod
    def of(cls, text: str, count: Callable[[str], int]) -> Self | None:
        """None if the tokens that `count` gives do not add up."""
        words = text.split()[: PASSAGES * PASSAGE_WORDS]
        plain = (word for word in dict.fromkeys(words) if word.isalpha())
        single = (word for word in plain if count(word) == 1 and count(f"{word} {word}") == 2)
        starts, anchor = range(0, len(words), PASSAGE_WORDS), count("a")
        passages = [" ".join(words[start : start + PASSAGE_WORDS]) for start in starts]
        before = itertools.accumulate(count(f"a {passage}") - anchor for passage in passages)
        corpus = cls(list(itertools.islice(single, MOST_WORDS)), passages, [0, *before])
        is_exact = len(corpus.words) >= LEAST_WORDS and all(
            count(corpus.text(tokens, random.Random(0))) == tokens for tokens in TRIED_LENGTHS
        )
        return corpus if is_exact else None

    def text(self, tokens: int, draw: random.Random) -> str:
        start, passages, left = draw.randrange(len(self.passages)), list[str](), tokens
        while True:
            room = self.before[start] + left - OPENING_WORDS
            end = max(start, bisect.bisect_right(self.before, room) - 1)
            passages += self.passages[start:end]
            left -= self.before[end] - self.before[start]
            if end < len(self.passages):
                return " ".join([*draw.choices(self.words, k=left), *passages])
            start = 0


class Slicer:
    """Gives text of about a number of tokens, for a tokenizer that no `Corpus` suits."""

    def __init__(self, text: str, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._tokens = tokenizer.encode(" ".join(text.split()[: PASSAGES * PASSAGE_WORDS]))

    def text(self, tokens: int, draw: random.Random) -> str:
        opening = draw.choices(self._tokens, k=min(tokens, OPENING_WORDS))
        start = draw.randrange(len(self._tokens))
        rest = (self._tokens[n % len(self._tokens)] for n in range(start, start + tokens))
        return str(self._tokenizer.decode([*opening, *rest][:tokens]))


class Lines:
    """The lines of a file, which is read only as far as it is asked for."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._starts = [0]

    def __getitem__(self, number: int) -> bytes:
        while len(self._starts) <= number + 1:
            self._starts.append(self._bytes.find(b"\n", self._starts[-1]) + 1)
        return self._bytes[self._starts[number] : self._starts[number + 1]]


@cache
def corpus_file(tokenizer: Any) -> Path | None:
    """The file from which the workers take their text. With none, aiperf builds the prompts."""
    if not (corpus := Corpus.of(_aiperfs_text(), lambda text: len(tokenizer.encode(text)))):
        return None
    with tempfile.NamedTemporaryFile("w", prefix="corpus-", suffix=".json", delete=False) as file:
        json.dump(vars(corpus), file)
    return Path(file.name)


@cache
def _corpus_in(file: str) -> Corpus:
    return Corpus(**json.loads(Path(file).read_bytes()))


def _aiperfs_text() -> str:
    return (files("aiperf") / "dataset/generator/assets/shakespeare.txt").read_text("utf-8")


def writer_for(tokenizer: Any) -> Corpus | Slicer:
    file = corpus_file(tokenizer)
    return _corpus_in(str(file)) if file else Slicer(_aiperfs_text(), tokenizer)


def patches() -> list[tuple[Any, str, Any]]:
    return [*_placeholders(), *_numbered_sessions(), *_filling_in()]


def _placeholders() -> list[tuple[Any, str, Any]]:
    from aiperf.dataset.composer.synthetic import SyntheticDatasetComposer as Composer
    from aiperf.dataset.dataset_manager import DatasetManager
    from aiperf.dataset.generator.prompt import PromptCorpus

    create, look_up = Composer.create_dataset, DatasetManager._try_cache_lookup

    def create_dataset(self: Any) -> Any:
        generator = self.prompt_generator
        is_plain = getattr(generator, "_corpus", None) == PromptCorpus.SONNET
        is_plain &= not self.prefix_prompt_enabled
        if is_plain and (file := corpus_file(generator.tokenizer)):

            def placeholder(mean: int, stddev: int, exact_length: bool, **_: Any) -> str:
                tokens = mean if exact_length else generator.calculate_num_tokens(mean, stddev)
                return f"<{tokens} tokens of {file}>"

            generator.generate = placeholder
            self._num_entries = min(self._num_entries, MOST_LENGTHS)
        return create(self)

    def look_up_traces(self: Any) -> Any:
        """Placeholders are quick to make, and would outlive the file that they name."""
        return None if _is_synthetic(self.run) else look_up(self)

    return [
        (Composer, "create_dataset", create_dataset),
        (DatasetManager, "_try_cache_lookup", look_up_traces),
        (DatasetManager, "_should_skip_inputs_json", lambda _: True),
    ]


def _is_synthetic(run: Any) -> bool:
    return bool(run.cfg.get_default_dataset().type == "synthetic")


def _numbered_sessions() -> list[tuple[Any, str, Any]]:
    """A session's id ends in its number, from which any worker gets the same prompt."""
    from aiperf.timing.conversation_source import ConversationSource

    draw, numbers = ConversationSource.next, itertools.count()

    def next_session(self: Any, x_correlation_id: str | None = None) -> Any:
        return draw(self, x_correlation_id or f"{str(uuid.uuid4())[:-8]}{next(numbers):08x}")

    return [(ConversationSource, "next", next_session)]


def _filling_in() -> list[tuple[Any, str, Any]]:
    from aiperf.workers.worker import Worker

    retrieve = Worker._retrieve_conversation

    async def retrieve_conversation(self: Any, *, credit_context: Any, **which: Any) -> Any:
        conversation = await retrieve(self, credit_context=credit_context, **which)
        if _is_synthetic(self.run):
            number = credit_context.credit.x_correlation_id[-8:]
            _put_text(conversation, random.Random(f"{self.run.random_seed} {number}"))
        return conversation

    return [(Worker, "_retrieve_conversation", retrieve_conversation)]


def _put_text(conversation: Any, draw: random.Random) -> None:
    for text in (text for turn in conversation.turns for text in turn.texts):
        for index, content in enumerate(text.contents):
            if wanted := _PLACEHOLDER.fullmatch(content):
                text.contents[index] = _corpus_in(wanted[2]).text(int(wanted[1]), draw)
