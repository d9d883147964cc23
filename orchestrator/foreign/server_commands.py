"""A recipe from the commands that start a server."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infersweep.backends.base import DEVICE_VARIABLES
from infersweep.backends.mounts import source_of
from infersweep.backends.secrecy import looks_secret
from infersweep.orchestrator.foreign import srt_workers
from infersweep.orchestrator.foreign.invocations import ROUTER, Invocation, invocations_in
from infersweep.orchestrator.foreign.reader import Reader, located
from infersweep.orchestrator.foreign.shell import Script, Word, read_script
from infersweep.orchestrator.inputs import document
from infersweep.orchestrator.inputs.document import Items, Table, Text
from infersweep.orchestrator.inputs.errors import Remark, Where, refuse
from infersweep.orchestrator.inputs.templates import escape
from infersweep.orchestrator.inputs.values import is_path
from infersweep.runners.engines import ENGINES, vllm
from infersweep.runners.engines.base import number
from infersweep.runners.flags import flag_name
from infersweep.runners.weights import FOLDER_VARIABLES

ISL, OSL, CONCURRENCY = 1024, 256, "1..256"
NO_MODEL = "OWNER/MODEL"
_FLAG = re.compile(r"(--?[A-Za-z][\w.+-]*)(?:=(.*))?", re.S)
_SWITCH = re.compile(r"(enable|disable|no|trust|enforce)-.*")
_SETTINGS_FILES = ("config", "extra-llm-api-options", "extra-engine-args")
_KEYS = ("api-key", "admin-api-key", "hf-token")
_ROLE_FLAGS = ("is-prefill-worker", "is-decode-worker")
# What each job sets by itself, for the place where it runs.
_ROUTER_PLACED = re.compile(
    r"(http-|prometheus-)?(host|port)|worker-urls|prefill|decode|(vllm-)?pd-disaggregation"
)
_PLACED_VARIABLES = re.compile(
    r".*_HOST_IP|VLLM_NIXL_SIDE_CHANNEL_.*|VLLM_MOONCAKE_BOOTSTRAP_PORT|DYN_.*_(HOST|PORT)"
    r"|DYN_(FILE_KV|STORE_KV|DISCOVERY_BACKEND|EVENT_PLANE)|ETCD_ENDPOINTS|NATS_SERVER"
    r"|.*_NO_USAGE_STATS|HOST|PORT|NVIDIA_VISIBLE_DEVICES|" + "|".join(DEVICE_VARIABLES)
)
_CACHE_VARIABLES = (*FOLDER_VARIABLES, "XDG_CACHE_HOME")
_SECRET_VARIABLE = re.compile(r".*(_TOKEN|_KEY|_SECRET|_PASSWORD)")


@dataclass
class Imported:
    """`mounts` are for a cluster profile, and `notes` say what did not come along."""

    recipe: Table
    mounts: list[str]
    notes: list[Remark]


@dataclass
class _Launch:
    """One command, as a recipe says it."""

    invocation: Invocation
    args: Table
    env: dict[Text, Text]
    model: Word | None = None
    served_name: Any = None
    role: str = "agg"
    is_a_follower: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return {"args": self.args or None, "env": self.env or None}


@dataclass
class _Translator:
    """`missing` is what the recipe lacks before it can run, by name."""

    script: Script
    folder: Path
    notes: list[Remark] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)

    def note(self, where: Where, message: str) -> None:
        self.notes.append(Remark("not-honoured", where, message))

    def lack(self, name: str, word: Word, fix: str) -> None:
        message = f"{name} depends on {word.unknown}, which has no value here"
        self.note(word.where, f"{message}; {fix}")
        self.missing[name] = f"line {word.where.line}: {message}; {fix}, and delete this line"

    def launch(self, invocation: Invocation) -> _Launch:
        launch = _Launch(invocation, Table(invocation.start.where), self._env(invocation))
        for flag, values in _flags(invocation):
            self._take(launch, flag, values)
        if invocation.program != ROUTER:
            self._place(launch)
        for word in invocation.left:
            if word.unknown:
                self.lack(f"`{word.text}`", word, "add what it stands for")
        if wrappers := [word.text for word in invocation.left if not word.unknown]:
            said = f"it is started without `{' '.join(wrappers)}`"
            self.note(invocation.start.where, f"{said}; `setup` can run commands before it")
        return launch

    def _take(self, launch: _Launch, flag: Word | None, values: list[Word]) -> None:
        program, name = launch.invocation.program, flag.text if flag else "model"
        engine = ENGINES.get(program)
        is_placed = name in engine.derived if engine else _ROUTER_PLACED.fullmatch(name)
        is_model = name in ("model", "model-path") and engine
        # A word with no value may stand for more flags, unless it is a flag's only value.
        own = 0 if _SWITCH.fullmatch(name) else 1
        for word in (word for word in values[own:] if word.unknown and not _is_a_url(word)):
            values = [value for value in values if value is not word]
            self.lack(f"`{word.text}`", word, "add what it stands for to `args`")
        if is_model:
            launch.model = values[0] if values else launch.model
        elif not flag:
            return
        elif name in _KEYS or any(looks_secret(name, word.text) for word in values):
            self.note(flag.where, f"`{name}` is left out, since it is a secret; see `api_key_env`")
        elif unknown := next((word for word in values if word.unknown), None):
            if name in _SETTINGS_FILES and unknown.text in self.script.files:
                self._read_settings(launch, unknown)
            elif not is_placed:
                self.lack(f"`{name}`", unknown, "give it in `args`, or a size in the topology")
        elif name in _SETTINGS_FILES and values and engine:
            self._read_settings(launch, values[0])
        elif engine or not is_placed:
            key, value = Text(name, flag.where), _value(values, flag.where)
            if (earlier := launch.args.pop(name, value)) != value:
                self.notes.append(srt_workers.repeat_note(key, earlier, value))
            launch.args[key] = value

    def _read_settings(self, launch: _Launch, name: Word) -> None:
        """In TensorRT-LLM the file wins over a flag, and in the other engines a flag does."""
        inner = _on_the_host(name.text, launch.invocation)
        path, written = self.folder / inner, self.script.files.get(name.text)
        if written and written.unknown:
            self.lack(f"`{name.text}`", written, "copy its settings to `args`")
            return
        if not (written or path.is_file()):
            self.lack("a file of settings", replace(name, unknown=name.text), "copy them to `args`")
            return
        typed = document.parse(written.text, written.where) if written else document.read(path)
        if not isinstance(typed, Table):
            raise refuse(name.where, f"{name.text} has no settings; write lines of `key: value`")
        program, reader = launch.invocation.program, Reader(typed)
        aliases = ENGINES[program].aliases
        settings = srt_workers.flags(reader, typed, keep_false=True, aliases=aliases)
        self.notes += reader.notes
        pair = (launch.args, settings) if program == "trtllm" else (settings, launch.args)
        launch.args = document.merge(*pair)

    def _place(self, launch: _Launch) -> None:
        """Takes out the flags that follow from a topology, and learns its role from them."""
        args, program = launch.args, launch.invocation.program
        transfer = str(args.get("kv-transfer-config", ""))
        said = [str(args.get("disaggregation-mode")), *(x for x in _ROLE_FLAGS if args.pop(x, ""))]
        said += (role for role, kv_role in vllm.KV_ROLES.items() if kv_role in transfer)
        launch.role = next((r for r in ("prefill", "decode") if r in " ".join(said)), "agg")
        ranks = ("node-rank", "data-parallel-start-rank", "data-parallel-rank")
        launch.is_a_follower = "headless" in args or any(number(args, x, 0) for x in ranks)
        launch.served_name = args.get("served-model-name")
        if isinstance(launch.served_name, list):
            launch.served_name, *others = launch.served_name
            self.note(args.where, f"the model is not served as {', '.join(others)} too")
        if not launch.model and (named := args.get("model") or args.get("model-path")):
            launch.model = Word(named, named.where)
        for flag in [flag for flag in args if flag in ENGINES[program].derived]:
            del args[flag]
        if program == "trtllm":
            for flag, key in _TRTLLM_KV_FLAGS.items():
                if value := args.pop(flag, None):
                    cache = located({"kv-cache-config": {key: value}}, value.where)
                    launch.args = args = document.merge(cache, args)

    def _env(self, invocation: Invocation) -> dict[Text, Text]:
        env = {}
        for name, word in invocation.env.items():
            if _PLACED_VARIABLES.fullmatch(name) or (invocation.image and name in _CACHE_VARIABLES):
                continue
            if looks_secret(name, word.text) or (word.unknown and _SECRET_VARIABLE.fullmatch(name)):
                fix = "export it" + ", and list it in the profile's `secrets`" * (
                    name != "HF_TOKEN"
                )
                self.note(word.where, f"{name} is left out, since it is a secret; {fix}")
            elif name == "PATH":
                self.note(word.where, "PATH is left out; the profile's `engine_python` can set it")
            elif word.unknown:
                self.lack(name, word, "give it in `env`")
            else:
                env[Text(name, word.where)] = Text(escape(word.text), word.where, quoted=True)
        return env


_TRTLLM_KV_FLAGS = {
    "kv-cache-free-gpu-memory-fraction": "free_gpu_memory_fraction",
    "free-gpu-memory-fraction": "free_gpu_memory_fraction",
    "kv-cache-dtype": "dtype",
}


def translate(text: str, file: str) -> Imported:
    script = read_script(text, Where(file, 1))
    translator = _Translator(script, Path(file).parent)
    launches = list(map(translator.launch, invocations_in(script)))
    if script.unreadable:
        raise refuse(script.unreadable[0], "a shell could not read this; check its quotes")
    workers = [launch for launch in launches if launch.invocation.program != ROUTER]
    if not workers:
        known = "`vllm serve`, `sglang.launch_server`, `trtllm-serve`, or `docker run` around one"
        raise refuse(Where(file), f"starts no server; give a file with {known}")
    for command in script.commands:
        words = [word.text for word in command.words]
        if words[0] in ("source", ".") or "install" in words[:4]:
            said = f"`{' '.join(words[:4])}` is not run; add it to `setup` if the server needs it"
            translator.note(command.words[0].where, said)
    router = next((launch for launch in launches if launch not in workers), None)
    recipe = _recipe(translator, workers, router)
    return Imported(located(recipe, Where(file, 1)), _mounts(workers[0]), translator.notes)


def _recipe(translator: _Translator, workers: list[_Launch], router: _Launch | None) -> Any:
    first = workers[0].invocation
    roles = _by_role(translator, [each for each in workers if not each.is_a_follower] or workers)
    kind = (router and router.invocation.router) or first.router
    counts = [len(own) if kind else 1 for own in roles.values()]
    if first.image and first.image.unknown:
        translator.lack("the image", first.image, "name it in `image`")
    image = first.image.text if first.image and not first.image.unknown else None
    context, parts = ISL + OSL, {}
    for role, (launch, *_) in roles.items():
        engine = ENGINES[first.program]
        context = min(context, number(launch.args, engine.context_flag or "", 2 * context) * 5 // 8)
        gpus = engine.gpus(launch.args) if engine.gpus else 1
        sizes = srt_workers.take_sizes(first.program, launch.args, gpus, image or "")
        if engine.context_flag not in launch.args:  # It would be cut to the workload's.
            launch.args[Text(engine.context_flag or "", first.start.where)] = False
        parts[role] = sizes, launch.settings
    recipe = {
        "version": 1,
        "name": "",
        "model": _model(translator, workers[0]),
        "image": image,
        "engine": first.program,
    }
    if "agg" in parts:
        sizes, settings = parts["agg"]
        recipe |= settings
        topology = {"shape": "agg" if counts == [1] else f"{counts[0]}agg", **sizes}
    else:
        kind = kind or first.program
        topology = {"shape": "{}p{}d".format(*counts)}
        topology |= {role: sizes | settings for role, (sizes, settings) in parts.items()}
    if kind:
        recipe["router"] = {"type": kind, **(router.settings if router else {})}
    lengths = {"isl": context * ISL // (ISL + OSL), "osl": max(1, context * OSL // (ISL + OSL))}
    recipe["workloads"] = {"chat": {"type": "fixed", **lengths}}
    topology |= {"concurrency": CONCURRENCY, "missing": translator.missing or None}
    return recipe | {"topologies": [topology]}


def _by_role(translator: _Translator, workers: Sequence[_Launch]) -> dict[str, list[_Launch]]:
    """Those that are like the first of their role. The others are noted."""
    is_split = any(each.role == "prefill" for each in workers) and any(
        each.role != "prefill" for each in workers
    )
    roles: dict[str, list[_Launch]] = defaultdict(list)
    for launch in workers:
        role = "agg" if not is_split else "prefill" if launch.role == "prefill" else "decode"
        first = roles[role][0] if roles[role] else launch
        if (first.args, first.env) == (launch.args, launch.env):
            roles[role].append(launch)
        else:
            said = f"this server differs from that of line {first.invocation.start.where.line}"
            translator.note(launch.invocation.start.where, f"{said}; import it by itself")
    return dict(sorted(roles.items(), key=lambda item: item[0] != "prefill"))


def _model(translator: _Translator, launch: _Launch) -> Any:
    word = launch.model or Word("", launch.invocation.start.where, "an argument")
    if word.unknown:
        translator.lack("the model", word, "name it in `model`")
        return NO_MODEL
    name = _on_the_host(word.text, launch.invocation)
    if is_path(name) or (translator.folder / name / "config.json").exists():
        name = str((translator.folder / name).absolute())
    served = launch.served_name or word.text
    return name if served == name else {"id": name, "served_name": served}


def _binds(invocation: Invocation) -> list[str]:
    """Its mounts of this machine's folders, without the caches, which every job gets."""
    return [
        f"{source.where.resolve(source.text)}:{target}"
        for source, target in invocation.mounts
        if is_path(source.text) and not source.unknown and target and ".cache" not in target
    ]


def _on_the_host(path: str, invocation: Invocation) -> str:
    return str(source_of(Path(path), _binds(invocation)) or path)


def _mounts(launch: _Launch) -> list[str]:
    """Those that its flags and variables point into."""
    texts = str([launch.args, launch.env])
    return [mount for mount in _binds(launch.invocation) if mount.split(":")[1] in texts]


def _flags(invocation: Invocation) -> Iterator[tuple[Word | None, list[Word]]]:
    """Each flag by its long name, with its values. Those before the first flag have none."""
    engine = ENGINES.get(invocation.program)
    aliases = engine.aliases if engine else {}
    flag, values = None, list[Word]()
    for word in invocation.words:
        if word.text.startswith(("\u201c", "\u2018", "\u2013", "\u2014")):
            raise refuse(word.where, f"{word.text} has a printer's quote or dash; type a plain one")
        if not (found := _FLAG.fullmatch(word.text)) or (word.unknown and found[2] is None):
            values.append(word)
            continue
        yield flag, values
        head, dot, key = flag_name(found[1]).partition(".")
        if invocation.program == "vllm" and not found[1].startswith("--"):
            head = vllm.SHORT_FLAGS.get(head, head)
        flag = Word(aliases.get(head, head) + dot + key, word.where)
        values = [] if found[2] is None else [replace(word, text=found[2])]
    yield flag, values


def _is_a_url(word: Word) -> bool:
    return word.text.startswith("http://")


def _value(words: Sequence[Word], where: Where) -> Any:
    """A word that a recipe would take for a switch or for nothing is quoted."""
    texts = [
        Text(
            escape(w.text),
            w.where,
            w.text.lower() in ("true", "false", "yes", "no", "null", "~", ""),
        )
        for w in words
    ]
    return Items(where, texts) if len(texts) > 1 else texts[0] if texts else Text("true", where)
