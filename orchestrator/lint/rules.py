"""The table of rules. An error is surely wrong; a warning may be."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from infersweep.orchestrator.lint import launches, loads, matrices, modes
from infersweep.orchestrator.lint.subject import Found, Subject

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Rule:
    """One with no `check` does not look at a single job, and is raised elsewhere."""

    id: str
    severity: Severity
    reason: str
    fix: str
    check: Callable[[Subject], Found] | None = None


RULES = {
    rule.id: rule
    for rule in (
        Rule(
            "thinking-arms",
            "error",
            "The twin would vouch for another mode than the load ran in.",
            "set `thinking` at the top of the recipe, and nowhere else",
            modes.arms_differ,
        ),
        Rule(
            "thinking-acceptance",
            "error",
            "Acceptance differs by thinking mode, so the throughput would be that of neither.",
            "set `thinking`, and let `acceptance` give the length",
            modes.acceptance_of_another_mode,
        ),
        Rule(
            "acceptance-unchecked",
            "warning",
            "Nothing shows that a pinned length was measured in the mode that is served.",
            "set `thinking`, and put the measured lengths under `acceptance`",
            modes.acceptance_unchecked,
        ),
        Rule(
            "speculation-random",
            "warning",
            "How many drafts are accepted of random text says nothing of real text.",
            "use `type: prompts`, or pin a length that `infersweep acceptance` has measured",
            modes.speculation_on_random_text,
        ),
        Rule(
            "dynamo-parsers",
            "error",
            "Behind Dynamo the frontend parses, so reasoning would be taken for the answer.",
            "set `model.reasoning_parser` and `model.tool_parser`, from which all follow",
            modes.parsers_missing,
        ),
        Rule(
            "dynamo-parsers-partial",
            "warning",
            "The same, where only tool calls go unparsed or no one reads the answers.",
            "set `model.reasoning_parser` and `model.tool_parser`, from which all follow",
            modes.parsers_incomplete,
        ),
        Rule(
            "dynamo-flag",
            "error",
            "The process would exit on an unknown flag, after its image has loaded.",
            "pin another `router.version`, or set the flag to false",
            launches.dynamo_lacks_flag,
        ),
        Rule(
            "adapter-unknown",
            "error",
            "The server would refuse every request for it.",
            "load it there, or take the name out",
            loads.unknown_adapter,
        ),
        Rule(
            "context-short",
            "error",
            "The longest requests would be refused.",
            "remove the flag, so that it follows from the workload, or shorten the requests",
            launches.context_too_short,
        ),
        Rule(
            "context-unset",
            "warning",
            "The engine then takes the model's whole context, which may not fit.",
            "",
            launches.context_unset,
        ),
        Rule(
            "prefix-caching",
            "warning",
            "Fixed-length results are meant to include all of prefill.",
            "turn it off in the engine's flags",
            modes.prefix_caching,
        ),
        Rule(
            "contradiction",
            "error",
            "Which of the two wins depends on their order.",
            "delete the inherited one with null",
            modes.contradiction,
        ),
        Rule(
            "parallelism",
            "error",
            "The engine would not start, or throughput would be divided by the wrong GPU count.",
            "give the sizes in the topology alone",
            launches.parallelism,
        ),
        Rule(
            "cluster-fit",
            "error",
            "The job would wait for ever.",
            "filter the topology out, or use another cluster",
            launches.does_not_fit,
        ),
        Rule(
            "model-fit",
            "error",
            "The engine would hold its GPUs, and then exit.",
            "change its sizes, the model or the GPU; `infersweep init` proposes sizes that fit",
        ),
        Rule(
            "mutable-image",
            "warning",
            "The recipe does not say what it measures, so the result may not be repeatable.",
            "name a version, a commit or a digest",
            launches.mutable_image,
        ),
        Rule(
            "image-unused",
            "warning",
            "What is installed on the nodes would be measured, and not that image.",
            "set `container` in the cluster profile, or remove `image`",
            launches.image_unused,
        ),
        Rule(
            "client-args",
            "error",
            "aiperf would refuse it, or measure something else than the recipe says.",
            "remove it from `client_args`",
            loads.clashes,
        ),
        Rule(
            "throttled-schedule",
            "warning",
            "Requests would wait in the client, and that waiting is in no metric.",
            "use `pace: timestamps` in its place",
            loads.throttled_schedule,
        ),
        Rule(
            "undecidable-target",
            "warning",
            "A point could meet the target by luck.",
            "",
            loads.few_requests,
        ),
        Rule(
            "left-out",
            "warning",
            "Less is played than the trace holds.",
            "",
            loads.left_out,
        ),
        Rule(
            "list-for-one",
            "warning",
            "A list is one flag with several values, and not a value for each of several servers.",
            "to try each of them, move the list to `matrix`",
            matrices.list_for_one,
        ),
        Rule(
            "matrix-overridden",
            "error",
            "Rows would be labelled with a value that their server never got.",
            "remove this setting, or move the key to the `matrix` of the other topologies",
            matrices.overridden,
        ),
        Rule(
            "plain-secret",
            "error",
            "It would be recorded with the run.",
            "export it, and name it in `api_key_env`, `headers` or a native profile's `secrets`",
        ),
        Rule(
            "model-path",
            "error",
            "The hub's downloader fails on a path.",
            "start it with ./ or /",
            launches.path_as_hub_id,
        ),
        Rule(
            "sibling-setting",
            "warning",
            "What nearly all recipes of a model set is rarely left out on purpose.",
            "set it, or extend a family that does",
        ),
        Rule(
            "model-alias",
            "warning",
            "A name with no owner is most likely an alias, which the hub does not know.",
            "say where it is under the profile's `models`, or srtslurm.yaml's `model_paths`",
            launches.unknown_alias,
        ),
        Rule(
            "cannot-run",
            "warning",
            "`run` refuses it until that is supplied.",
            "",
            launches.blocked,
        ),
        Rule(
            "not-honoured",
            "warning",
            "The file asks for something that is not done here.",
            "",
            launches.slurm_options_unused,
        ),
        Rule(
            "node-count",
            "warning",
            "srt-slurm would refuse the recipe, so one of its numbers is most likely a slip.",
            "mend the nodes, the workers or their GPUs",
        ),
        Rule(
            "no-rdma",
            "warning",
            "The KV cache would go over TCP, and that is what would be measured.",
            "add the fabric's resource, such as `rdma/ib: 1`, to the profile's `resources`",
            launches.no_rdma,
        ),
        Rule(
            "shared-devices",
            "warning",
            "Two jobs on one node would take the same GPUs.",
            "name a `gres` in the cluster profile, or leave `exclusive` on",
            launches.shared_devices,
        ),
        Rule(
            "install-index",
            "warning",
            "Dynamo depends on a package that only NVIDIA's index has, unless the image holds it.",
            "give that index as `router.index`",
            launches.no_index,
        ),
        Rule("repeated-key", "warning", "One of the two values is not in effect.", "keep only one"),
        Rule(
            "not-comparable",
            "warning",
            "Another client gives other numbers.",
            "see docs/migration.md",
        ),
        Rule("assumed", "warning", "The file does not say.", "give --concurrency if that is wrong"),
    )
}

# Those that only an engine, a client or a registry can raise, when a run asks it.
CHECK_RULES = {
    rule.id: rule
    for rule in (
        Rule(
            "unread-variable",
            "warning",
            "The sweep would measure the same as without it.",
            "remove it, or use the flag that has replaced it",
        ),
        Rule(
            "no-digest",
            "warning",
            "The results do not say which image ran, and a moving tag has to be fetched again.",
            "log in to the registry on this machine, or name the image by its digest",
        ),
        Rule(
            "stale-image",
            "warning",
            "The tag may have moved since this machine got its image.",
            "pull it yourself, unless you built it",
        ),
        Rule(
            "not-downloaded",
            "warning",
            "A job will have to download the model while it holds its GPUs.",
            "download it to the profile's `cache`, or name its folder",
        ),
        Rule("not-checked", "warning", "A wrong flag then shows only once GPUs are held.", ""),
    )
}
