"""This build compared with another. Run `python3 benches/releases.py OTHER_STORMLAB [WORKLOAD]...` on Linux."""

import shutil
import sys
import tempfile
from pathlib import Path

import harness
from harness import ROOT


def write_scenario(directory: Path, *command: str) -> Path:
    scenario = {"target": {"command": command}, "tools": {"find_order": {}}}
    return harness.write_json(directory / f"{command[-1]}.yaml", scenario)


def list_workloads(directory: Path) -> dict[str, tuple[Path, int, int]]:
    """Returns the scenario, the number of seeds and the expected exit status of each workload."""
    # Each build must load its own instrumentation library, and not one in `node_modules`.
    shutil.copytree(ROOT / "benches/targets", directory, ignore=lambda *_: ["node_modules"], dirs_exist_ok=True)
    python = str(harness.install_python())
    return {
        "python": (write_scenario(directory, python, "agent.py", "plain"), 200, 0),
        "node": (write_scenario(directory, "node", "agent.cjs"), 200, 0),
        "openai-agents": (ROOT / "examples/openai-agents/fixed.yaml", 200, 0),
        "vercel-ai": (harness.install_node_example() / "fixed.yaml", 200, 0),
        "helper": (write_scenario(directory, python, "agent.py", "helper"), 100, 0),
        "polling": (write_scenario(directory, python, "agent.py", "polling"), 100, 0),
        "looping": (write_scenario(directory, python, "agent.py", "looping"), 6, 1),
    }


if __name__ == "__main__":
    other_stormlab, *names = sys.argv[1:]
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directory = Path(temporary_directory)
        workloads = list_workloads(working_directory)
        harness.print_header("Workload", "Seeds", "Seconds, other", "This build", "Ratio", "Ratio of CPU time")
        for name in names or workloads:
            scenario, seed_count, status = workloads[name]
            other, current = (
                harness.measure_command(
                    working_directory, program, "test", scenario, "--seeds", seed_count, status=status
                )
                for program in [Path(other_stormlab).resolve(), harness.build_stormlab()]
            )
            ratios = [f"{other.wall / current.wall:.1f}", f"{other.cpu / current.cpu:.1f}"]
            harness.print_row(name, seed_count, f"{other.wall:.1f}", f"{current.wall:.1f}", *ratios)
