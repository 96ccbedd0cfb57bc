"""Tests a seeded sample of cargo-mutants' mutants of runtime/ with the scenario suite alone.

It works on a copy of the last commit under target/mutants, where it leaves each survivor's binary.
"""

import argparse
import collections
import json
import random
import resource
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK_DIRECTORY = ROOT / "target/mutants"
SOURCE_DIRECTORY = WORK_DIRECTORY / "source"
BINARY = WORK_DIRECTORY / "build/debug/stormlab"
# A mutant may loop or allocate for ever, and the suite then ends with a signal.
RESOURCE_LIMITS = {resource.RLIMIT_CPU: 20, resource.RLIMIT_AS: 2 << 30}


def run_command(*command: str | Path, text: str = "") -> str:
    """Runs a command in the copy, and returns what it prints."""
    return subprocess.run(
        command, cwd=SOURCE_DIRECTORY, input=text, text=True, stdout=subprocess.PIPE, check=True
    ).stdout


def try_build() -> bool:
    """Builds the copy, and returns whether it compiled."""
    command = ["cargo", "build", "--package", "stormlab", "--target-dir", str(WORK_DIRECTORY / "build")]
    return subprocess.run(command, cwd=SOURCE_DIRECTORY, capture_output=True, check=False).returncode == 0


def apply_resource_limits() -> None:
    """Applies `RESOURCE_LIMITS` to this process."""
    for kind, limit in RESOURCE_LIMITS.items():
        resource.setrlimit(kind, (limit, limit))


def find_failing_scenario() -> str | None:
    """Returns the first scenario that does not pass, with its exit status."""
    for scenario in sorted(ROOT.glob("scenarios/*/*.yaml")):
        command = [str(BINARY), "test", str(scenario), "--jobs", "1"]
        result = subprocess.run(
            command, cwd=WORK_DIRECTORY, capture_output=True, preexec_fn=apply_resource_limits, check=False
        )
        if result.returncode != 0:
            return f"{scenario.stem}, exit {result.returncode}"
    return None


def main() -> None:
    """Prints a line for each viable mutant, then the score."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--viable", type=int, default=60, help="how many mutants that compile to test")
    options = parser.parse_args()

    shutil.rmtree(SOURCE_DIRECTORY, ignore_errors=True)
    subprocess.run(["git", "clone", "--quiet", ROOT, SOURCE_DIRECTORY], check=True)
    if not try_build() or find_failing_scenario():
        raise SystemExit("the suite must pass on the unmodified runtime")
    listing = run_command("cargo", "mutants", "--package=stormlab-runtime", "--exclude=defect.rs", "--list", "--json")
    mutants = json.loads(listing)
    random.Random(options.seed).shuffle(mutants)

    score: collections.Counter[str] = collections.Counter()
    for index, mutant in enumerate(mutants):
        if score.total() == options.viable:
            break
        run_command("git", "checkout", "--quiet", ".")
        run_command("patch", mutant["file"], text=mutant["diff"])
        if not try_build():
            continue
        reason = find_failing_scenario()
        if not reason:
            shutil.copy(BINARY, WORK_DIRECTORY / f"survivor-{index}")
        score["caught" if reason else "survived"] += 1
        print(f"{index:3} {mutant['name']}: {reason or 'SURVIVED'}", flush=True)
    print(f"{score['caught']} of {score.total()} caught, from {len(mutants)} mutants")


if __name__ == "__main__":
    main()
