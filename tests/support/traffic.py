"""A server of known capacity, what its log shows, and small traces of each format."""

import json

# Four answers at once, of 0.4 s each: ten requests a second.
SLOTS = {"slots": 4, "ttft": 0.1, "tpot": 0.1}
CAPACITY = 10
CHAT = {"type": "fixed", "isl": 16, "osl": 4, "warmup_per_user": 0}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def stamped(*seconds):
    return lines(
        *({"timestamp": 1000 * at, "input_length": 20, "output_length": 2} for at in seconds)
    )


def slotted(project, **flags):
    return {**SLOTS, "served": str(project.folder / "served"), **flags}


def served(project, row=None):
    """By the server's own clock, in the order in which they came. With a `row`, only its own."""
    log = map(json.loads, (project.folder / "served").read_text().splitlines())
    first, last = (0, float("inf"))
    if row:
        (result,) = project.latest.glob(f"jobs/*/*/points/{row['id']}.json")
        first, last = map(json.loads(result.read_text()).get, ("started", "finished"))
    return sorted((each for each in log if first <= each["came"] <= last), key=lambda x: x["came"])


def rate_of(log):
    return (len(log) - 1) / (log[-1]["came"] - log[0]["came"])


def chat(id, parent, at, read, blocks):
    lengths = {"input_length": read, "output_length": 4, "hash_ids": blocks}
    return {
        "chat_id": id,
        "parent_chat_id": parent,
        "timestamp": at,
        "turn": 1 + (parent >= 0),
        **lengths,
    }


def said(*texts):
    return {
        "conversations": [
            {"from": ("human", "gpt")[n % 2], "value": x} for n, x in enumerate(texts)
        ]
    }


TRACES = {
    "azure.csv": (
        "TIMESTAMP,ContextTokens,GeneratedTokens\n"
        "2024-05-10 09:00:00.2500000,30,3\n2024-05-10 09:00:00.7500000,1200,5\n"
    ),
    "burstgpt.csv": (
        "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
        "7,GPT-4,40,6,46,API log\n8,GPT-4,25,0,25,API log\n9,GPT-4,50,2,52,API log\n"
    ),
    # The second turn's 64 tokens hold the first's 32.
    "bailian.jsonl": lines(chat(7, -1, 3.0, 32, [1, 2]), chat(9, 7, 3.5, 64, [1, 2, 3, 4])),
    "sharegpt.json": json.dumps(
        [said("who is there", "it is I", "and who", "a friend of the king")], indent=1
    ),
}
