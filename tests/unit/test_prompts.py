"""Prompts that are made, or read, as they are sent."""

import random
import re
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.runners.drivers.patched.aiperf_prompts import Corpus, Lines

TEXT = (files("aiperf") / "dataset/generator/assets/shakespeare.txt").read_text()[:30_000]


def count(text):
    """Long words and punctuation take tokens of their own, as they do in a real tokenizer."""
    return len(re.findall(r"\w{1,5}|\S", text))


CORPUS = Corpus.of(TEXT, count)


@given(st.integers(1, 20_000), st.integers())
def test_a_prompt_has_exactly_its_tokens_even_if_it_is_longer_than_the_text(tokens, seed):
    prompt = CORPUS.text(tokens, random.Random(seed))
    assert (count(prompt), prompt) == (tokens, CORPUS.text(tokens, random.Random(seed)))


def test_no_two_prompts_open_alike():
    openings = {tuple(CORPUS.text(128, random.Random(n)).split()[:4]) for n in range(5000)}
    assert len(openings) == 5000


@pytest.mark.parametrize("counter", [len, lambda text: count(text) + len(text) // 500])
def test_a_tokenizer_whose_tokens_do_not_add_up_is_left_to_aiperf(counter):
    assert Corpus.of(TEXT, counter) is None


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n")), min_size=1), st.data()
)
def test_the_lines_of_a_file_come_in_any_order(tmp_path_factory, texts, data):
    written = [f"{text}\n".encode() for text in texts]
    (path := tmp_path_factory.mktemp("lines") / "prompts").write_bytes(b"".join(written))
    lines = Lines(path)
    for number in data.draw(st.permutations(range(len(texts)))):
        assert lines[number] == written[number]
