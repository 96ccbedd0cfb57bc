#!/usr/bin/env python3
"""Tests each framework's application, stores the results, and regenerates docs/conformance.md."""

# A finding is a reported violation. Its `clause` is the rule of its check that was broken, and its replay file is a
# scenario that reproduces it.

import argparse
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from frameworks import BUILD_DIRECTORY, CONFORMANCE_DIRECTORY, FRAMEWORKS, REPOSITORY, Framework
from page import render_page
from results import Report, Result

PAGE = REPOSITORY / "docs" / "conformance.md"
SCENARIOS = ["faults", "approval-loop", "slow-reply", "cancel", "restart"]
QUICK_FRAMEWORK = "vercel-ai"
QUICK_SEED_COUNT = 4
ERROR_EXIT_STATUS = 2


@dataclass(frozen=True)
class Stormlab:
    """The `stormlab` command, and the options for each of its tests."""

    program: str
    options: list[str]

    def test_file(self, path: Path, output_directory: Path, seed_count: int | None) -> Report:
        """Tests the scenario or replay file at `path`, and writes its replay files to `output_directory`."""
        report_path = BUILD_DIRECTORY / f"{path.stem}.json"
        report_path.unlink(missing_ok=True)
        command = [self.program, "test", str(path), "--out", str(output_directory), "--json", str(report_path)]
        seed_options = ["--seeds", str(seed_count)] if seed_count else []
        exit_status = subprocess.run([*command, *seed_options, *self.options]).returncode
        if exit_status == ERROR_EXIT_STATUS or not report_path.exists():
            sys.exit(f"stormlab could not test {path}: exit status {exit_status}")
        return Report.read_stormlab_json(report_path)


def write_scenario(framework: Framework, name: str) -> Path:
    """Writes the scenario `name` with the framework's `target`, and returns its path."""
    target = {"command": framework.command, "dir": f"../../conformance/{framework.name}"}
    limits = "shared-limits" if framework.has_shared_turn_limit else "limits"
    parts = [(CONFORMANCE_DIRECTORY / "scenarios" / f"{part}.yaml").read_text() for part in ("common", limits, name)]
    path = BUILD_DIRECTORY / f"{framework.name}-{name}.yaml"
    path.write_text(f"target: {json.dumps(target)}\n" + "".join(parts))
    return path


def update_result(stormlab: Stormlab, framework: Framework, scenario: str, seed_count: int | None) -> None:
    """Runs `scenario`, and replaces its stored report and replay files. Reports of another version are discarded."""
    # A replay file has relative paths, so its temporary directory is at the same depth as its final one.
    new_replays = framework.directory / ".stormlab"
    report = stormlab.test_file(write_scenario(framework, scenario), new_replays, seed_count)
    stored = read_results().get(framework)
    reports = stored.reports if stored and stored.version == framework.read_version() else {}
    reports[scenario] = report
    result = Result(framework.read_version(), {name: reports[name] for name in SCENARIOS if name in reports})

    replays = framework.directory / "replays"
    replays.mkdir(exist_ok=True)
    for finding in report.findings:
        (new_replays / finding.replay).replace(replays / finding.replay)
    for path in set(replays.iterdir()) - {replays / finding.replay for finding in result.list_findings()}:
        path.unlink()
    result.write_file(framework.directory / "result.json")


def list_differences(stormlab: Stormlab, framework: Framework, stored: Result, seed_count: int) -> list[str]:
    """Runs the stored replay files and the first `seed_count` seeds, and describes each difference from `stored`."""
    differences = []
    output_directory = BUILD_DIRECTORY / "replays"
    if stored.version != framework.read_version():
        differences.append(f"the result is for version {stored.version}, but {framework.read_version()} is pinned")
    for finding in stored.list_findings():
        report = stormlab.test_file(framework.directory / "replays" / finding.replay, output_directory, None)
        if not any((found.check, found.clause) == (finding.check, finding.clause) for found in report.findings):
            differences.append(f"{finding.replay} no longer fails with {finding.check}/{finding.clause}")
    stored_causes = {(finding.check, finding.clause) for finding in stored.list_findings()}
    report = stormlab.test_file(write_scenario(framework, "faults"), output_directory, seed_count)
    for finding in report.findings:
        if (finding.check, finding.clause) not in stored_causes:
            differences.append(f"new finding {finding.check}/{finding.clause}: {finding.message}")
    return [f"{framework.name}: {difference}" for difference in differences]


def read_results() -> dict[Framework, Result]:
    paths = {framework: framework.directory / "result.json" for framework in FRAMEWORKS}
    return {framework: Result.read_file(path) for framework, path in paths.items() if path.exists()}


def verify_results(stormlab: Stormlab, frameworks: list[Framework], seed_count: int) -> None:
    """Exits with status 1 if a run or the page differs from the stored results."""
    results = read_results()
    differences = []
    if PAGE.read_text() != render_page(results):
        differences.append(f"{PAGE.relative_to(REPOSITORY)} differs from the stored results")
    for framework in frameworks:
        if framework in results:
            differences += list_differences(stormlab, framework, results[framework], seed_count)
        else:
            differences.append(f"{framework.name}: no result is stored")
    if differences:
        sys.exit("\n".join([*differences, "To update the results, run conformance/run.py without --quick."]))
    print("The runs match the stored results.")


def parse_arguments() -> argparse.Namespace:
    names = [framework.name for framework in FRAMEWORKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FRAMEWORK", help=f"any of {', '.join(names)}; by default, all")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--quick",
        action="store_true",
        help=f"change no file, and fail if the stored replay files or {QUICK_SEED_COUNT} seeds give other results; "
        f"the default framework is {QUICK_FRAMEWORK}",
    )
    mode.add_argument("--install", action="store_true", help="only install the environments")
    mode.add_argument("--page", action="store_true", help="only regenerate the page from the stored results")
    parser.add_argument(
        "--scenario", action="append", dest="scenarios", choices=SCENARIOS, help="run only this scenario (repeatable)"
    )
    parser.add_argument("--seeds", type=int, help="the number of seeds; by default, enough for every single-fault plan")
    parser.add_argument("--jobs", type=int, help="the number of concurrent runs")
    parser.add_argument("--stormlab", default="stormlab", metavar="PROGRAM", help="the path of the stormlab command")
    arguments = parser.parse_args()
    if unknown_names := [name for name in arguments.names if name not in names]:
        parser.error(f"unknown framework {unknown_names[0]}; choose from {', '.join(names)}")
    if arguments.seeds is not None and arguments.seeds < 1:
        parser.error(f"--seeds must be at least 1, but is {arguments.seeds}")
    if not (arguments.install or arguments.page or shutil.which(arguments.stormlab)):
        parser.error(f"{arguments.stormlab} is not an executable; pass the command's path with --stormlab")
    arguments.names = arguments.names or ([QUICK_FRAMEWORK] if arguments.quick else names)
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if arguments.page:
        PAGE.write_text(render_page(read_results()))
        return
    frameworks = [framework for framework in FRAMEWORKS if framework.name in arguments.names]
    for framework in frameworks:
        framework.install_environment()
    stormlab = Stormlab(arguments.stormlab, ["--clock", "virtual"])
    if arguments.jobs is not None:
        stormlab.options.extend(["--jobs", str(arguments.jobs)])
    if arguments.quick:
        verify_results(stormlab, frameworks, arguments.seeds or QUICK_SEED_COUNT)
    elif not arguments.install:
        for framework in frameworks:
            for scenario in arguments.scenarios or SCENARIOS:
                update_result(stormlab, framework, scenario, arguments.seeds if scenario == "faults" else 1)
            PAGE.write_text(render_page(read_results()))


if __name__ == "__main__":
    main()
