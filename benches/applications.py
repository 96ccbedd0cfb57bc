"""Stormlab compared with agent frameworks.

Run `python3 benches/applications.py [models|seeds|delegation]...` on Linux.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
from harness import ROOT

EXAMPLE_DIRECTORY = ROOT / "examples/openai-agents"
CHILD_COUNT, TASK_COUNT = 64, 10


def compare_models(directory: Path) -> None:
    """The same tree of agents (plan) on Stormlab's bundled runtime, and on the test models of frameworks."""
    seed_count = 5000
    command: list[harness.Argument] = [
        harness.build_stormlab(),
        "test",
        ROOT / "benches/full_run.yaml",
        "--seeds",
        seed_count,
        "--jobs",
        1,
    ]
    stormlab_cpu_seconds = harness.measure_median(directory, *command).cpu / seed_count
    framework_cpu_seconds = json.loads(
        harness.measure_command(
            directory, harness.install_python(), ROOT / "benches/peers/framework_test_models.py"
        ).output.splitlines()[-1]
    )
    harness.print_header("The plan of full_run.yaml", "Runs per CPU-second", "Stormlab's ratio")
    for name, seconds in {"`stormlab test`": stormlab_cpu_seconds, **framework_cpu_seconds}.items():
        harness.print_row(name, f"{1 / seconds:.0f}", f"{seconds / stormlab_cpu_seconds:.0f}")


def compare_seeds(directory: Path) -> None:
    """An example's seeded runs, and its fault-free run in a new process against aimock, another mock server."""
    seed_count, port, answer = 200, harness.find_free_port(), "Both refunds are on their way."
    python = harness.install_python()
    stormlab_result = harness.measure_command(
        directory,
        harness.build_stormlab(),
        "test",
        EXAMPLE_DIRECTORY / "fixed.yaml",
        "--seeds",
        seed_count,
        "--jobs",
        1,
    )

    refund = {"toolCalls": [{"name": "refund", "arguments": {"order": "1042"}}]}
    transfer = {"toolCalls": [{"name": "transfer_to_billing", "arguments": {}}]}
    replies = [refund, transfer, refund, {"content": answer}]
    fixtures = [{"match": {"turnIndex": turn}, "response": reply} for turn, reply in enumerate(replies)]
    environment = {
        "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1",
        "OPENAI_API_KEY": "none",
        "PYTHONPATH": str(ROOT / "benches/peers/unprobed"),
    }
    with harness.run_server(harness.build_aimock_command(directory, port, fixtures), directory, port):
        runs = [
            harness.measure_command(directory, python, EXAMPLE_DIRECTORY / "app.py", "--fixed", status=0, **environment)
            for _ in range(3)
        ]
    assert all(answer in run.output for run in runs), runs
    aimock_result = min(runs, key=lambda run: run.cpu)

    harness.print_header("examples/openai-agents", "Runs per second", "Runs per CPU-second")
    harness.print_row(
        f"`stormlab test`, {seed_count} seeds, one job",
        f"{seed_count / stormlab_result.wall:.1f}",
        f"{seed_count / stormlab_result.cpu:.1f}",
    )
    harness.print_row(
        "a new process for each run, on aimock", f"{1 / aimock_result.wall:.2f}", f"{1 / aimock_result.cpu:.2f}"
    )
    overhead = stormlab_result.process_cpu / (stormlab_result.cpu - stormlab_result.process_cpu)
    print(f"\nThe `stormlab` process used {overhead:.1%} as much CPU as the application.")


def compare_delegation(directory: Path) -> None:
    """One coordinator calls all its children at once, and each answers after one model call over HTTP."""
    build_command = ["cargo", "build", "-q", "--release", "-p", "stormlab-process", "--example", "runtime"]
    subprocess.run(build_command, cwd=ROOT, check=True)
    program = shutil.copy(ROOT / "benches/peers/coordinator.mjs", harness.install_node_example())
    targets = {
        "the bundled runtime": [str(ROOT / "target/release/examples/runtime")],
        "the Vercel AI SDK": ["node", str(program), str(CHILD_COUNT)],
    }
    harness.print_header(f"{CHILD_COUNT} children", "µs of CPU per delegation")
    for name, command in targets.items():
        # Several tasks in one process let Node's compiler warm up.
        tasks = [{"user": f"user {number}"} for number in range(TASK_COUNT)]
        # `batches` makes the mock model call all of its tools in one reply.
        scenario_overrides = {"target": {"command": command}, "tasks": tasks, "script": [{"behaves": "batches"}]}
        scenario = harness.write_json(
            directory / "wide.yaml", {**harness.build_coordinator_scenario(CHILD_COUNT), **scenario_overrides}
        )
        harness.measure_command(
            directory, harness.build_stormlab(), "bench", scenario, "--seeds", 3, "--json", "metrics.json"
        )
        [metrics] = json.loads((directory / "metrics.json").read_text())["scenarios"]
        assert (metrics["complete"], metrics["delegations"]) == (1, CHILD_COUNT), metrics
        harness.print_row(name, f"{metrics['cpu_us_per_delegation']:.0f}")


if __name__ == "__main__":
    benchmarks = {"models": compare_models, "seeds": compare_seeds, "delegation": compare_delegation}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmarks[name](Path(temporary_directory))
