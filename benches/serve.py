"""CPU per request of `stormlab serve` and of three other mock servers, under wrk.

Run `python3 benches/serve.py [SERVER...]` on Linux, with wrk, cargo and npm on the PATH.
The other servers are installed under target/peers. Each server gets one core, and wrk another. The metric is the
server's user and system time divided by the requests answered: the median of three runs.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import harness
from harness import PEERS

CONNECTION_COUNT, DURATION_SECONDS, RUN_COUNT = 32, 1, 3
ANSWER = "It is mild and dry in Paris this afternoon, with a light wind from the west and no rain due."
TOOL_CALL = {"name": "get_weather", "arguments": {"city": "Paris"}}
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
TOOL_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL_DEFINITION = {
    "type": "function",
    "function": {"name": "get_weather", "description": "Forecast", "parameters": TOOL_SCHEMA},
}
PARAGRAPH = 'The forecast for the coast says "showers" until noon, then clear skies and a falling wind.\n' * 11


@dataclass(frozen=True)
class Workload:
    name: str
    fields: dict[str, object]
    expected_text: str
    """Text that a correct reply contains."""

    @property
    def calls_tool(self) -> bool:
        return "tools" in self.fields


HISTORY = [{"role": role, "content": PARAGRAPH} for role in ["user", "assistant"] * 48]
WORKLOADS = [
    Workload("tool call", {"messages": [QUESTION], "tools": [TOOL_DEFINITION]}, "get_weather"),
    Workload("streamed reply", {"messages": [QUESTION], "stream": True}, "[DONE]"),
    Workload("100 KB history", {"messages": [*HISTORY, QUESTION]}, "finish_reason"),
]


def install_crate(name: str, version: str) -> Path:
    subprocess.run(["cargo", "install", "-q", "--locked", "--root", PEERS, f"{name}@{version}"], check=True)
    return PEERS / "bin" / name


def prepare_stormlab(directory: Path, port: int, _: Workload) -> list[str | Path]:
    (directory / "mock.yaml").write_text("tools: {get_weather: {}}")
    return [harness.build_stormlab(), "serve", "mock.yaml", "--port", str(port)]


def prepare_vidaimock(_directory: Path, port: int, _: Workload) -> list[str | Path]:
    options = f"--host 127.0.0.1 --port {port} --workers 1 --mode benchmark --latency 0"
    return [install_crate("vidaimock", "0.3.1"), *options.split()]


def prepare_llmsim(directory: Path, port: int, workload: Workload) -> list[str | Path]:
    turn = (
        {"type": "tool_calls", "calls": [TOOL_CALL]} if workload.calls_tool else {"type": "assistant", "text": ANSWER}
    )
    (directory / "script.json").write_text(json.dumps({"turns": [turn], "on_exhausted": "loop"}))
    (directory / "llmsim.toml").write_text('[latency]\nprofile = "instant"\n[response]\nscript_path = "script.json"\n')
    return [
        install_crate("llmsim", "0.6.0"),
        *f"serve --host 127.0.0.1 --port {port} --config llmsim.toml".split(),
    ]


def prepare_aimock(directory: Path, port: int, workload: Workload) -> list[str | Path]:
    response = {"toolCalls": [TOOL_CALL]} if workload.calls_tool else {"content": ANSWER}
    return harness.build_aimock_command(directory, port, [{"match": {"userMessage": "weather"}, "response": response}])


CommandBuilder = Callable[[Path, int, Workload], list[str | Path]]
SERVERS: dict[str, tuple[CommandBuilder, str]] = {
    "stormlab": (prepare_stormlab, "/v1"),
    "vidaimock": (prepare_vidaimock, "/v1"),
    "llmsim": (prepare_llmsim, "/openai/v1"),
    "aimock": (prepare_aimock, "/v1"),
}


def fetch_reply(url: str, body: str) -> str:
    request = urllib.request.Request(url, body.encode(), {"content-type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return str(response.read().decode())


def measure_cpu_per_request(pid: int, url: str, lua_script: Path, core: int) -> float:
    """Returns the microseconds of the server's CPU for each request of one wrk run."""
    initial_cpu_seconds = harness.read_cpu_seconds(pid)
    command = f"taskset -c {core} wrk -t1 -c{CONNECTION_COUNT} -d{DURATION_SECONDS}s -s".split()
    report = subprocess.check_output([*command, lua_script, url], text=True)
    request_count = re.search(r"(\d+) requests in", report)
    if not request_count or "Non-2xx" in report:
        raise RuntimeError(report)
    return (harness.read_cpu_seconds(pid) - initial_cpu_seconds) * 1e6 / int(request_count[1])


def measure_server(name: str, workload: Workload, directory: Path) -> float:
    build_command, path_prefix = SERVERS[name]
    port = harness.find_free_port()
    url = f"http://127.0.0.1:{port}{path_prefix}/chat/completions"
    body = json.dumps({"model": "gpt-4o", **workload.fields})
    lua_script = directory / "request.lua"
    lua_script.write_text(
        f'wrk.method = "POST"\nwrk.headers["content-type"] = "application/json"\nwrk.body = [=[{body}]=]'
    )
    server_core, wrk_core, *_ = sorted(os.sched_getaffinity(0))
    command = ["taskset", "-c", str(server_core), *build_command(directory, port, workload)]
    with harness.run_server(command, directory, port) as pid:
        if workload.expected_text not in (reply := fetch_reply(url, body)):
            raise RuntimeError(f"{name} gave the wrong reply to the {workload.name}: {reply}")
        return statistics.median(measure_cpu_per_request(pid, url, lua_script, wrk_core) for _ in range(RUN_COUNT))


def main() -> None:
    harness.print_header("µs of CPU per request", *(workload.name for workload in WORKLOADS))
    for name in sys.argv[1:] or SERVERS:
        with tempfile.TemporaryDirectory() as directory:
            metrics = [f"{measure_server(name, workload, Path(directory)):.1f}" for workload in WORKLOADS]
        harness.print_row(name, *metrics)


if __name__ == "__main__":
    main()
