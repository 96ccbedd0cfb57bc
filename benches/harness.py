"""Helpers for the benchmarks: building, installing under target/peers, and measuring a command."""

import ctypes
import json
import os
import resource
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Where the frameworks and mock servers that Stormlab is compared with are installed.
PEERS = ROOT / "target/peers"
PR_SET_CHILD_SUBREAPER = 36
# No child inherits a key or a proxy, and framework telemetry is off.
ENVIRONMENT = {
    "PATH": f"{PEERS / 'python/bin'}:{os.environ['PATH']}",
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "RUST_LOG": "error",
}

Argument = str | int | Path


@cache
def build_stormlab() -> Path:
    subprocess.run(["cargo", "build", "-q", "--release", "-p", "stormlab"], cwd=ROOT, check=True)
    return ROOT / "target/release/stormlab"


@cache
def install_python() -> Path:
    """Returns an interpreter with the examples' packages. It is first on the PATH of `ENVIRONMENT`."""
    program = PEERS / "python/bin/python"
    if not program.exists():
        subprocess.run(["python3", "-m", "venv", PEERS / "python"], check=True)
    pip_arguments = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"]
    subprocess.run([program, *pip_arguments, ROOT / "examples/requirements.txt"], check=True)
    return program


@cache
def install_node_example() -> Path:
    """Returns a copy of the Vercel example, with its packages installed."""
    directory = PEERS / "vercel-ai"
    shutil.copytree(ROOT / "examples/vercel-ai", directory, ignore=lambda *_: ["node_modules"], dirs_exist_ok=True)
    subprocess.run(["npm", "install", "--silent", "--prefix", directory], check=True)
    return directory


def build_aimock_command(directory: Path, port: int, fixtures: Iterable[object]) -> list[str | Path]:
    """Installs aimock, and returns the command that serves `fixtures` on `port`."""
    subprocess.run(["npm", "install", "--silent", "--prefix", PEERS, "@copilotkit/aimock@1.60.0"], check=True)
    options = f"--host 127.0.0.1 --port {port} --chunk-size 5 --log-level silent --fixtures"
    path = write_json(directory / "fixtures.json", {"fixtures": list(fixtures)})
    return [PEERS / "node_modules/.bin/llmock", *options.split(), path]


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def run_server(command: Iterable[str | Path], directory: Path, port: int) -> Iterator[int]:
    """Runs a server, and yields its process id once it listens."""
    with subprocess.Popen(list(command), cwd=directory, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield server.pid
        finally:
            server.kill()


def write_json(path: Path, content: object) -> Path:
    """Writes JSON, which is YAML too."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def read_cpu_seconds(pid: int) -> float:
    """Returns the user and system seconds of one process, without its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Measurement:
    """Wall time, CPU time including descendants, and CPU time of the process alone, in seconds."""

    wall: float
    cpu: float
    process_cpu: float
    output: str


def measure_command(directory: Path, *command: Argument, status: int = 0, **variables: str) -> Measurement:
    """Runs and measures `command`, which must exit with `status`."""
    # As a subreaper, this process also accounts for the CPU time of orphaned descendants.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    usage_before, started_at = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        arguments = [str(argument) for argument in command]
        child = subprocess.Popen(arguments, cwd=directory, env=ENVIRONMENT | variables, stdout=log, stderr=log)
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        wall, process_cpu = time.perf_counter() - started_at, read_cpu_seconds(child.pid)
        log.seek(0)
        output = log.read()
    if child.wait() != status:
        raise RuntimeError(f"{arguments} exited with {child.returncode}:\n{output}")
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    usage_after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Measurement(
        wall,
        usage_after.ru_utime + usage_after.ru_stime - usage_before.ru_utime - usage_before.ru_stime,
        process_cpu,
        output,
    )


def measure_median(directory: Path, *command: Argument, status: int = 0) -> Measurement:
    """Returns the median of three runs of `command`."""
    measurements = [measure_command(directory, *command, status=status) for _ in range(3)]
    wall, cpu, process_cpu = map(
        statistics.median, zip(*((sample.wall, sample.cpu, sample.process_cpu) for sample in measurements), strict=True)
    )
    return Measurement(wall, cpu, process_cpu, measurements[0].output)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def build_coordinator_scenario(child_count: int) -> dict[str, dict[str, object]]:
    """Returns a scenario in which one agent delegates to `child_count` workers."""
    names = [f"worker_{number}" for number in range(child_count)]
    return {
        "plan": {"agent": "lead"},
        "agents": {"lead": {"may_use": names}, **dict.fromkeys(names, {"may_use": []})},
        "tools": dict.fromkeys(names, {"delegates": True}),
    }
