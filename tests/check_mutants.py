"""Runs the tests of the checks against every mutant that cargo-mutants lists for sim/src/checks.

Building each mutant would take hours, so one program has them all, and the variable MUTANT selects one. The copy of the
source is under target/check-mutants. With mutant numbers as arguments, it reuses that copy with the current tests.

A check is a pure function of a run. So with no MUTANT, the program evaluates each run under every mutant that it
reaches, and prints those that change the violations. Only a test that is affected in this way can detect a mutant.
"""

import collections
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target/check-mutants"
# In the workspace's target directory, cargo would not distinguish the copy's artifacts from the original's.
CARGO_OPTIONS = ["--package=stormlab-sim", "--target-dir", f"{COPY}-build", "--message-format=json"]
TIMEOUT_SECONDS = 30
EVALUATION = "Evaluator::Run(evaluate) => evaluate(run)"
SELECTOR = """
pub(crate) mod mutants {
    use std::cell::{Cell, RefCell};
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    const ORIGINAL: usize = usize::MAX;
    static MUTANT: LazyLock<Option<usize>> = LazyLock::new(|| std::env::var("MUTANT").ok()?.parse().ok());
    static IS_AFFECTED: [AtomicBool; 1 << 16] = [const { AtomicBool::new(false) }; _];
    thread_local! {
        static CANDIDATE: Cell<Option<usize>> = const { Cell::new(None) };
        static REACHED: RefCell<Option<Vec<&'static [usize]>>> = const { RefCell::new(None) };
    }

    fn report_affected(id: usize) {
        if !IS_AFFECTED[id].swap(true, Relaxed) {
            eprintln!("affected by {id}");
        }
    }

    /// Returns the mutant that a function with the mutants `ids` must execute.
    pub fn select(ids: &'static [usize]) -> usize {
        MUTANT.or(CANDIDATE.get()).unwrap_or_else(|| {
            REACHED.with_borrow_mut(|reached| match reached {
                Some(reached) if reached.iter().any(|other| other[0] == ids[0]) => {}
                Some(reached) => reached.push(ids),
                // The caller is not a check, so no result can be compared.
                None => ids.iter().copied().for_each(report_affected),
            });
            ORIGINAL
        })
    }

    /// Returns the result of `evaluate`, and reports each mutant that changes it.
    pub fn compare<T: PartialEq>(evaluate: impl Fn() -> T) -> T {
        REACHED.set(Some(Vec::new()));
        let expected = evaluate();
        for id in REACHED.take().unwrap().concat().into_iter().filter(|&id| !IS_AFFECTED[id].load(Relaxed)) {
            CANDIDATE.set(Some(id));
            if !std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| evaluate() == expected)).unwrap_or(false) {
                report_affected(id);
            }
        }
        CANDIDATE.set(None);
        expected
    }
}
"""


def find_offset(text, position):
    return len("".join(text.splitlines(keepends=True)[: position["line"] - 1])) + position["column"] - 1


def combine_mutants(text, mutants):
    """Returns the start and the end of a function's body, and a body that has it and each of its `mutants`."""
    start, end = (find_offset(text, mutants[0]["function"]["span"][side]) for side in ("start", "end"))
    start = text.index("{", text.index("fn ", start))
    # Each arm of the `match` needs the same type.
    suffix = ".collect::<Vec<_>>().into_iter()" if "impl " in mutants[0]["function"]["return_type"] else ""
    arms = []
    for mutant in mutants:
        left, right = (find_offset(text, mutant["span"][side]) for side in ("start", "end"))
        rest = text[right:end] if mutant["replacement"] else text[right:end].removeprefix(",")
        body = text[start:left] + mutant["replacement"] + rest
        arms.append(f"\n/*mutant*/ {mutant['id']} => ({body}){suffix},")
    # The original is the first arm, so that it decides the type.
    ids = [mutant["id"] for mutant in mutants]
    match_pattern = f"other_mutant if !{ids}.contains(&other_mutant)"
    original = f"\n/*mutant*/ {match_pattern} => ({text[start:end]}){suffix},"
    selector = f"crate::mutants::select(&{ids})"
    return start, end, f"{{ match {selector} {{{original}{''.join(arms)}\n_ => unreachable!() }} }}"


def write_mutants(mutants):
    for file in {mutant["file"] for mutant in mutants}:
        text, functions = (ROOT / file).read_text(), collections.defaultdict(list)
        for mutant in mutants:
            if mutant["file"] == file:
                functions[mutant["function_id"]].append(mutant)
        for start, end, body in sorted((combine_mutants(text, group) for group in functions.values()), reverse=True):
            text = text[:start] + body + text[end:]
        (COPY / file).write_text(text)


def run_cargo(*arguments):
    output = subprocess.run(["cargo", *arguments, *CARGO_OPTIONS], cwd=COPY, capture_output=True, check=False).stdout
    return [json.loads(line) for line in output.splitlines()]


def list_errors(messages):
    return [item["message"] for item in messages if item.get("message", {}).get("level") == "error"]


def remove_unviable(mutants):
    """Writes the copy, and returns the mutants that compile."""
    while True:
        write_mutants(mutants)
        errors, unviable = list_errors(run_cargo("check")), set()
        for span in (span for error in errors for span in error["spans"] if span["is_primary"]):
            lines = (COPY / span["file_name"]).read_text().splitlines()[: span["line_start"]]
            unviable.update(re.findall(r"/\*mutant\*/ (\w+)", "\n".join(lines))[-1:])
        if not errors:
            return mutants
        remaining = [mutant for mutant in mutants if str(mutant["id"]) not in unviable]
        if len(remaining) == len(mutants):
            raise SystemExit(errors[0]["rendered"])
        for file in {mutant["file"] for mutant in mutants}:
            shutil.copy(ROOT / file, COPY / file)
        mutants = remaining


def prepare_copy():
    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("target", ".git", "node_modules"))
    library = COPY / "sim/src/lib.rs"
    library.write_text("#![allow(warnings, unconditional_panic)]\n" + library.read_text() + SELECTOR)
    listing = ["cargo", "mutants", "--package=stormlab-sim", "--file=sim/src/checks/**", "--list", "--json"]
    mutants, function_ids = [], {}
    for index, mutant in enumerate(json.loads(subprocess.check_output(listing, cwd=ROOT))):
        # A constant, and a function that builds one, cannot depend on a variable.
        if mutant["function"] and not mutant["function"]["function_name"].startswith("Check::"):
            function_id = function_ids.setdefault((mutant["file"], str(mutant["function"]["span"])), index)
            mutants.append({**mutant, "id": index, "function_id": function_id})
    mutants = remove_unviable(mutants)
    check = COPY / "sim/src/checks/check.rs"
    before, after = check.read_text().split(EVALUATION)
    check.write_text(f"{before}Evaluator::Run(evaluate) => crate::mutants::compare(|| evaluate(run)){after}")
    (COPY / "mutants.json").write_text(json.dumps(mutants))


def build_tests():
    shutil.copytree(ROOT / "sim/tests", COPY / "sim/tests", dirs_exist_ok=True)
    messages = run_cargo("test", "--no-run", "--test=checks")
    if errors := list_errors(messages):
        raise SystemExit("".join(error["rendered"] for error in errors))
    return next(item["executable"] for item in messages if item.get("executable"))


def map_tests(program):
    """Returns the tests that each mutant affects, fastest first."""
    results = []
    for name in re.findall(r"(\S+): test", subprocess.check_output([program, "--list"], text=True)):
        start_time = sum(os.times()[2:4])
        command = [program, "--exact", name, "--nocapture"]
        result = subprocess.run(command, env={}, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(f"{name} fails with no mutant", flush=True)
            continue
        results.append((sum(os.times()[2:4]) - start_time, name, re.findall(r"affected by (\d+)", result.stderr)))
    tests = collections.defaultdict(list)
    for _, name, mutant_ids in sorted(results):
        for mutant_id in mutant_ids:
            tests[int(mutant_id)].append(name)
    return tests


def is_detected(program, mutant_id, name):
    """Returns whether the test `name` fails, aborts or times out under the mutant."""
    limits = ["prlimit", f"--cpu={TIMEOUT_SECONDS}", f"--data={2 << 30}", "timeout", str(8 * TIMEOUT_SECONDS)]
    variables = {"MUTANT": str(mutant_id), "PATH": os.environ["PATH"]}
    result = subprocess.run([*limits, program, "--exact", name], env=variables, capture_output=True, check=False)
    return result.returncode != 0


def main():
    selected_ids = set(map(int, sys.argv[1:]))
    if not selected_ids:
        prepare_copy()
    mutants = json.loads((COPY / "mutants.json").read_text())
    mutants = [mutant for mutant in mutants if mutant["id"] in selected_ids or not selected_ids]
    program = shutil.copy(build_tests(), COPY / f"checks-{time.time_ns()}")
    tests, survivor_count = map_tests(program), 0
    for mutant in mutants:
        names = tests[mutant["id"]]
        if not any(is_detected(program, mutant["id"], name) for name in names):
            survivor_count += 1
            print(mutant["id"], mutant["name"], f"(affects {len(names)} tests)", flush=True)
    print(f"{len(mutants) - survivor_count} of {len(mutants)} viable mutants are detected")


if __name__ == "__main__":
    main()
