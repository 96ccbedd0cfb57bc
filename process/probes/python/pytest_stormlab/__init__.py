"""Collects Stormlab's scenario files as pytest tests, and provides the mock model as a fixture."""

from __future__ import annotations

import contextlib
import functools
import http.client
import json
import os
import shlex
import subprocess
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("stormlab_scenarios", "directories in which every YAML file is a Stormlab scenario", type="paths")
    parser.getgroup("stormlab").addoption(
        "--stormlab-args", default="", metavar="ARGS", help="options for `stormlab test`, such as '--seeds 20'"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "stormlab: a Stormlab scenario file")
    config.addinivalue_line("markers", "stormlab_script(file): the scenario that the mock at `stormlab_url` follows")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> ScenarioFile | None:
    if file_path.suffix.lower() not in (".yaml", ".yml"):
        return None
    # Scenarios are selected only by path, since unrelated YAML files could match by content.
    directories = parent.config.getini("stormlab_scenarios")
    is_listed = any(file_path.resolve().is_relative_to(directory.resolve()) for directory in directories)
    is_scenario = is_listed or file_path.stem.endswith(".stormlab")
    return ScenarioFile.from_parent(parent, path=file_path) if is_scenario else None


class ScenarioFile(pytest.File):
    """A scenario file, which holds one test."""

    def collect(self) -> Iterator[ScenarioTest]:
        test = ScenarioTest.from_parent(self, name=self.path.stem.removesuffix(".stormlab"))
        test.add_marker("stormlab")
        yield test


class ScenarioTest(pytest.Item):
    """Passes only if `stormlab test` does, so an inconclusive scenario fails."""

    def runtest(self) -> None:
        working_directory = self.config.invocation_params.dir
        # Each source directory gets its own output directory, since scenarios in different ones may share a name.
        directory = [
            part for part in Path(os.path.relpath(self.path.parent, working_directory)).parts if part != os.pardir
        ]
        options = shlex.split(self.config.getoption("stormlab_args"))
        if not any(option.partition("=")[0] == "--out" for option in options):
            options += ["--out", str(Path(".stormlab", *directory))]
        with _run_stormlab(
            "test", str(self.path), *options, cwd=working_directory, stderr=subprocess.STDOUT
        ) as process:
            report, _ = process.communicate()
        if process.returncode != 0:
            pytest.fail(report, pytrace=False)
        self.add_report_section("call", "stormlab", report)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"scenario {self.name}"


@pytest.fixture
def stormlab_url(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, _stormlab_serve: Callable[..., str]
) -> str:
    """The URL of a mock model that has just been reset. The providers' variables point to it, with dummy keys."""
    marker = request.node.get_closest_marker("stormlab_script")
    url = _stormlab_serve(str(request.path.parent / marker.args[0])) if marker else _stormlab_serve()
    # `urllib` is not used, because it would go through a proxy that the environment names.
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("POST", "/stormlab/reset")
        connection.getresponse().read()
        connection.request("GET", "/stormlab/environment")
        for name, value in json.load(connection.getresponse()).items():
            monkeypatch.setenv(name, value)
    return url


@pytest.fixture(scope="session")
def _stormlab_serve() -> Iterator[Callable[..., str]]:
    """Starts one server for each list of arguments, and keeps it for the session."""
    with contextlib.ExitStack() as servers:

        @functools.cache
        def start_server(*arguments: str) -> str:
            server = servers.enter_context(_run_stormlab("serve", *arguments))
            first_line = server.stdout.readline() if server.stdout else ""
            if not first_line:
                pytest.fail("`stormlab serve` did not start; see its stderr for the cause", pytrace=False)
            return first_line.split()[-1]

        yield start_server


@contextlib.contextmanager
def _run_stormlab(*arguments: str, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Runs the command as if pytest's environment were active, so that a scenario's `python` is pytest's own."""
    environment = {**os.environ, "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])}
    try:
        process = subprocess.Popen(
            ["stormlab", *arguments], env=environment, stdout=subprocess.PIPE, encoding="utf-8", **options
        )
    except FileNotFoundError:
        raise pytest.fail.Exception("the `stormlab` command is not on PATH", pytrace=False) from None
    with process:
        try:
            yield process
        finally:
            process.kill()
