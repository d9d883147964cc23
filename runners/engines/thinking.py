"""Every way in which a request or a server is told whether to think."""

from collections.abc import Mapping
from typing import Any

from infersweep.runners.launch import Args, Deployment, Worker

DYNAMO_FLAG = "dyn-default-thinking-mode"
VARIABLES = ("DYN_DEFAULT_THINKING_MODE", "SGLANG_DEFAULT_THINKING", "SGLANG_ENABLE_THINKING")
_KEYS = ("thinking", "enable_thinking", "thinking_mode")
_WORDS = {
    **dict.fromkeys(("true", "1", "enabled", "on"), True),
    **dict.fromkeys(("false", "0", "disabled", "off"), False),
}


def word(thinking: bool) -> str:
    return "enabled" if thinking else "disabled"


def template_kwargs(thinking: bool) -> dict[str, Any]:
    """Chat templates differ in the name that they read. With only another's, a request would
    override the server's default and yet leave the mode as the template has it."""
    return {"thinking": thinking, "enable_thinking": thinking, "thinking_mode": word(thinking)}


def of_request(body: Any) -> bool | None:
    if not isinstance(body, Mapping):
        return None
    found = [of_request(body.get("chat_template_kwargs")), *(_mode(body.get(key)) for key in _KEYS)]
    return next((mode for mode in found if mode is not None), None)


def modes_in(body: Mapping[str, Any]) -> set[bool]:
    """More than one means that the request contradicts itself."""
    nested = body.get("chat_template_kwargs")
    places = (body, nested if isinstance(nested, Mapping) else {})
    return {m for place in places for key in _KEYS if (m := _mode(place.get(key))) is not None}


def of_server(args: Args, env: Mapping[str, str]) -> bool | None:
    flag = args.get(DYNAMO_FLAG)
    found = [_mode(flag) if flag else None, of_request(args.get("default-chat-template-kwargs"))]
    found += [_mode(env.get(name)) for name in VARIABLES]
    return next((mode for mode in found if mode is not None), None)


def left_to_set(deployment: Deployment, worker: Worker) -> bool | None:
    """The recipe's mode, if this worker renders prompts and has not been told one."""
    told = of_server(worker.args, worker.env) is not None
    return None if told or worker.role == "prefill" else deployment.thinking


def dynamo_flags(deployment: Deployment, worker: Worker) -> dict[str, Any]:
    mode = left_to_set(deployment, worker)
    return (
        {DYNAMO_FLAG: word(mode)}
        if mode is not None and deployment.routing.type == "dynamo"
        else {}
    )


def _mode(value: Any) -> bool | None:
    if value is None:
        return None
    if isinstance(value, Mapping):
        value = value.get("type")
    return _WORDS.get(str(value).lower())
