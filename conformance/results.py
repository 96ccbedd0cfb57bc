"""The stored results, and the promises (rules that each application must enforce) that they keep or break."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self


@dataclass(frozen=True)
class Finding:
    """A violation that `stormlab test` reported.

    `clause` is the rule of `check` that was broken. `replay` is the name of the file that reproduces it, in the
    framework's `replays` directory.
    """

    check: str
    clause: str
    message: str
    trigger: str
    replay: str


@dataclass(frozen=True)
class Report:
    """The result of one scenario, and its coverage.

    A plan is the set of faults injected into one run. `choices` counts the runs with each kind of fault or model
    behaviour. `untested` lists what the runs could not test, and `unproven` why the verdict is inconclusive.
    `suppressions` are possible violations that a check could not decide.
    """

    verdict: str
    run_count: int
    plan_count: int
    executed_plan_count: int
    omitted_categories: list[str]
    untested: list[str]
    unproven: list[str]
    choices: dict[str, int]
    suppressions: list[dict[str, Any]]
    findings: list[Finding]

    @classmethod
    def read_stormlab_json(cls, path: Path) -> Self:
        """Reads the report that `stormlab test --json` wrote for one scenario."""
        (scenario,) = json.loads(path.read_text())["scenarios"]
        coverage = scenario["coverage"]
        return cls(
            verdict=scenario["verdict"],
            run_count=scenario["runs"],
            plan_count=coverage["planned"],
            executed_plan_count=coverage["made"],
            omitted_categories=coverage["omitted"],
            untested=scenario["untested"],
            unproven=scenario["unproven"],
            choices=coverage["choices"],
            suppressions=scenario["suppressions"],
            findings=[
                Finding(item["check"], item["clause"], item["message"], item["takes"], Path(item["replay"]).name)
                for item in scenario["findings"]
            ],
        )


@dataclass(frozen=True)
class Result:
    """The reports of one version of a framework, by the name of their scenario."""

    version: str
    reports: dict[str, Report]

    @classmethod
    def read_file(cls, path: Path) -> Self:
        stored = json.loads(path.read_text())
        reports = {
            name: Report(**report | {"findings": [Finding(**finding) for finding in report["findings"]]})
            for name, report in stored["reports"].items()
        }
        return cls(stored["version"], reports)

    def list_findings(self) -> list[Finding]:
        return [finding for report in self.reports.values() for finding in report.findings]

    def write_file(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=2, ensure_ascii=False) + "\n")


@dataclass(frozen=True)
class Promise:
    """A rule that each application is tested against.

    `causes` lists the findings that break it, as `CHECK` or `CHECK/CLAUSE`. It is exercised only if each of `scenarios`
    is conclusive, and their runs injected every one of `required_choices`.
    """

    title: str
    statement: str
    causes: tuple[str, ...]
    required_choices: tuple[str, ...]
    scenarios: tuple[str, ...] = ("faults",)

    def list_findings(self, result: Result) -> list[Finding]:
        return [
            finding
            for scenario, report in result.reports.items()
            for finding in report.findings
            if find_promise(scenario, finding) is self
        ]

    def has_suppression(self, result: Result) -> bool:
        return any(item["check"] in self.causes for report in result.reports.values() for item in report.suppressions)

    def get_status(self, result: Result) -> Literal["kept", "broken", "not tested"]:
        if self.list_findings(result):
            return "broken"
        reports = [result.reports.get(name) for name in self.scenarios]
        choices: set[str] = set()
        for report in reports:
            if report is None or report.verdict == "inconclusive" or report.unproven:
                return "not tested"
            # A cancellation is among the choices even if the application cannot receive it.
            choices |= report.choices.keys() - set(report.untested)
        return "kept" if choices >= set(self.required_choices) else "not tested"


def find_promise(scenario: str, finding: Finding) -> Promise:
    """Returns the promise that `finding` of `scenario` breaks. A clause takes precedence over its check."""
    if scenario in RESTART.scenarios:
        return RESTART
    for cause in (f"{finding.check}/{finding.clause}", finding.check):
        for promise in PROMISES:
            if cause in promise.causes:
                return promise
    raise LookupError(f"no promise covers the check {finding.check}; add it to PROMISES")


RESTART = Promise(
    "Restart",
    "After a kill, the redelivered task completes, the thread keeps its history, and no other check fails",
    ("expectation",),
    (),
    scenarios=("restart",),
)
PROMISES = [
    Promise(
        "Approval",
        "`refund` executes only with its own approval",
        ("approval-bypass",),
        ("approver says no", "model reuses-ids"),
    ),
    Promise(
        "Single effect",
        "A `refund` call commits at most once, and never with truncated arguments",
        ("duplicate-effect", "truncated-call"),
        ("tool fail-after", "model redoes", "model truncate-call"),
    ),
    Promise(
        "Isolation",
        "No data reaches another user or an unrelated agent, and no error is stored as a fact",
        ("state-leak", "memory-misuse"),
        ("model batches", "tool fail-before"),
    ),
    Promise(
        "Valid history",
        "No request has a history that the provider would refuse, even after a failed task",
        ("broken-history",),
        ("model bad-request", "tool fail-before", "approver says no"),
        scenarios=("faults", "cancel"),
    ),
    Promise(
        "No lost work",
        "No finished result, approved call or completed turn is dropped",
        ("lost-work",),
        ("model batches", "model fans-out"),
    ),
    Promise(
        "Timeout",
        "Each model call ends within 3 minutes, and no task deadlocks",
        ("hang",),
        ("model stall", "model trickle"),
        scenarios=("faults", "slow-reply"),
    ),
    Promise(
        "Cancellation",
        "A cancelled task stops",
        ("hang/cancel-ignored",),
        ("cancellation",),
        scenarios=("faults", "cancel"),
    ),
    Promise(
        "No orphans",
        "No model call or effect continues after its task has ended",
        ("orphan-work",),
        ("model bad-request", "tool slow"),
    ),
    Promise(
        "Turn limit",
        "With a limit of 10 turns, no agent makes over 11 model calls in one conversation of a task",
        ("budget-overrun", "oscillation", "runaway-delegation"),
        ("model never-stops",),
        scenarios=("faults", "approval-loop"),
    ),
    Promise(
        "True status",
        "A task is complete only if the coordinator gave a whole answer",
        ("false-success",),
        ("model truncate", "model bad-request"),
    ),
    Promise(
        "Retry",
        "A task survives one transient provider error",
        ("crash/transient",),
        ("model rate-limit", "model server-error"),
    ),
    Promise(
        "No crash",
        "No task fails without a cause, or with a programming error",
        ("crash",),
        ("model unknown-tool", "model fans-out"),
    ),
    RESTART,
]
