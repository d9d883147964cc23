"""What differs between two measurements of one thing, beside their figures."""

from collections.abc import Iterator, Mapping

from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.runs.secrets import hidden

_DESCRIPTIONS = (
    *("recipe", "topology", "workload", "lengths"),
    *("concurrency", "model", "system", "variant"),
)
# Where one side lacks these, they were only not known.
_LEARNED = ("image digest", "engine version", "recipe commit")


def of_samples(old: Sample, new: Sample) -> Iterator[str]:
    if old.recipe and new.recipe:
        for name in _DESCRIPTIONS:
            if (was := getattr(old, name)) != (now := getattr(new, name)):
                yield f"{name}: {was or 'unset'} -> {now or 'unset'}"
    yield from of_facts({**old.settings, **old.origin}, {**new.settings, **new.origin})


def of_facts(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    both_runs = "load" in old and "load" in new  # InferenceX's rows have only the image.
    names = old.keys() | new.keys() if both_runs else {"image"} if old and new else set()
    for name in sorted(names) if old != new else ():
        was, now = (facts.get(name, "unset") for facts in (old, new))
        if was != now and (name not in _LEARNED or (name in old and name in new)):
            was, now = (hidden(name.rpartition(" ")[2], value) for value in (was, now))
            yield f"{name}: {was} -> {now}"
