"""Scaling and latency of the CLI. Run `python3 benches/command.py [growth|memory|waits|jobs]...` on Linux.

A plan is a tree of agents, which Stormlab's bundled agent runtime executes. A defect is a known bug that can be enabled
in that runtime.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
from harness import ROOT, Argument

FULL_RUN_SCENARIO = ROOT / "benches/full_run.yaml"
SMALL_SCENARIO = ROOT / "scenarios/governance/child-restarts-service.yaml"
FIXTURES = ROOT / "tests/fixtures/process"
ONE_CALL_PROGRAM = f"import sys; sys.path.append({str(FIXTURES)!r}); import model; model.ask('Go')"


def write_plan(node: str, directory: Path, agent_count: int, text: str = "Go") -> list[Argument]:
    names = [f"worker_{number}" for number in range(agent_count)]
    scenario = {
        "input": text,
        "plan": {node: [{"agent": name} for name in names]},
        "agents": dict.fromkeys(names, {"may_use": ["search"]}),
        "tools": {"search": {}},
    }
    return [harness.write_json(directory / f"{node}.yaml", {**scenario, "seeds": 200})]


def write_coordinator(directory: Path, child_count: int) -> list[Argument]:
    scenario = {**harness.build_coordinator_scenario(child_count), "seeds": 200}
    return [harness.write_json(directory / "coordinator.yaml", scenario)]


def write_coordinator_with_ten_seeds(directory: Path, child_count: int) -> list[Argument]:
    return [*write_coordinator(directory, child_count), "--seeds", 10]


def write_scenarios(directory: Path, count: int) -> list[Argument]:
    (suite := directory / f"suite-{count}").mkdir(exist_ok=True)
    for number in range(count):
        (suite / f"{number}.yaml").write_text(FULL_RUN_SCENARIO.read_text())
    return [suite, "--seeds", 1]


def build_seed_arguments(_: Path, count: int) -> list[Argument]:
    return [SMALL_SCENARIO, "--seeds", count]


def write_large_input(directory: Path, kilobytes: int) -> list[Argument]:
    return write_plan("parallel", directory, 16, "Take care of this.\n\n" * 50 * kilobytes)


def measure_growth(directory: Path) -> None:
    """Every scenario here but the copies of full_run.yaml has no `script`, so Stormlab generates its faults."""
    sizes: list[tuple[str, Callable[[Path, int], list[Argument]], int]] = [
        ("agents in parallel, 200 seeds", partial(write_plan, "parallel"), 100),
        ("agents in sequence, 200 seeds", partial(write_plan, "sequence"), 100),
        ("children of one coordinator, 200 seeds", write_coordinator, 100),
        ("children of one coordinator, 10 seeds", write_coordinator_with_ten_seeds, 80),
        ("scenarios, one seed each", write_scenarios, 100),
        ("seeds", build_seed_arguments, 2000),
        ("KB of input to 16 agents, 200 seeds", write_large_input, 100),
    ]
    harness.print_header("Ten times the work", "CPU seconds, small", "Large", "Ratio")
    for name, build_arguments, size in sizes:
        small, large = (
            harness.measure_median(
                directory, harness.build_stormlab(), "test", *build_arguments(directory, count), "--jobs", 1
            ).cpu
            for count in [size, 10 * size]
        )
        harness.print_row(f"{size:,} and {10 * size:,} {name}", f"{small:.3f}", f"{large:.2f}", f"{large / small:.1f}")


def measure_memory(directory: Path) -> None:
    harness.print_header("Seeds", "Peak memory, MB", "CPU seconds")
    for count in [10_000, 100_000]:
        # A child of Python would start out with Python's own peak.
        measurement = harness.measure_command(
            directory,
            "time",
            "--format",
            "%M",
            harness.build_stormlab(),
            "test",
            *build_seed_arguments(directory, count),
            "--jobs",
            1,
        )
        harness.print_row(f"{count:,}", f"{int(measurement.output.split()[-1]) / 1024:.1f}", f"{measurement.cpu:.1f}")


def measure_latency(directory: Path) -> None:
    suite, example = ROOT / "scenarios", ROOT / "examples/openai-agents"
    defect_arguments: list[Argument] = ["test", SMALL_SCENARIO, "--defect", "ungoverned-child"]
    hardest_defect_arguments: list[Argument] = [
        "test",
        suite / "budgets/allocation-reserve.yaml",
        "--defect",
        "check-then-charge",
    ]
    leak_arguments: list[Argument] = [
        "test",
        *write_plan("parallel", directory, 500),
        "--seeds",
        20,
        "--defect",
        "shared-client",
    ]
    report_arguments = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html"]
    node: list[Argument] = ["test", harness.install_node_example() / "fixed.yaml"]
    commands: list[tuple[str, list[Argument], int]] = [
        ("start-up: `--version`", ["--version"], 0),
        ("one scenario, 200 seeds", ["test", SMALL_SCENARIO], 0),
        ("the same with a defect: found, shrunk and saved", defect_arguments, 1),
        ("the same with JSON, JUnit and HTML reports", [*defect_arguments, *report_arguments], 1),
        ("the hardest defect: found, shrunk and saved", hardest_defect_arguments, 1),
        ("a leak among 500 agents, 20 seeds", leak_arguments, 1),
        ("the same with JSON, JUnit and HTML reports", [*leak_arguments, *report_arguments], 1),
        ("100 generated plans with a defect, shrunk", ["test", "--generate", 100, "--defect", "early-join"], 1),
        ("`bench` with no arguments", ["bench"], 0),
        ("all of scenarios/", ["test", suite], 0),
        ("100 generated plans", ["test", "--generate", 100], 0),
        ("`init` on a script with no framework", ["init", "--", harness.install_python(), "-Bc", ONE_CALL_PROGRAM], 0),
        ("`init` on examples/openai-agents", ["init", "--", harness.install_python(), example / "app.py"], 0),
        ("examples/vercel-ai on Node, one seed", [*node, "--seed", 0], 0),
        ("the same, 200 seeds", node, 0),
    ]
    harness.print_header("On all cores", "Seconds", "CPU seconds")
    for name, arguments, expected_status in commands:
        measurement = harness.measure_command(directory, harness.build_stormlab(), *arguments, status=expected_status)
        harness.print_row(name, f"{measurement.wall:.3f}", f"{measurement.cpu:.3f}")


def measure_jobs(directory: Path) -> None:
    harness.install_python()
    workloads: list[tuple[str, Path, int]] = [
        ("full_run.yaml", FULL_RUN_SCENARIO, 10_000),
        ("examples/openai-agents", ROOT / "examples/openai-agents/fixed.yaml", 100),
    ]
    harness.print_header("Seconds", "One job", "Two jobs", "Ratio")
    for name, scenario, count in workloads:
        command: list[Argument] = [harness.build_stormlab(), "test", scenario, "--seeds", count]
        one_job_seconds, two_job_seconds = (
            harness.measure_median(directory, *command, "--jobs", jobs).wall for jobs in [1, 2]
        )
        harness.print_row(
            f"{name}, {count:,} seeds",
            f"{one_job_seconds:.2f}",
            f"{two_job_seconds:.2f}",
            f"{one_job_seconds / two_job_seconds:.2f}",
        )


if __name__ == "__main__":
    benchmarks = {
        "growth": measure_growth,
        "memory": measure_memory,
        "waits": measure_latency,
        "jobs": measure_jobs,
    }
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmarks[name](Path(temporary_directory))
