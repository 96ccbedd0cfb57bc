"""Tests of the pytest plugin: scenario collection, options, and the `stormlab_url` fixture."""

import os
import shlex
import subprocess
import sys

import pytest

PASSING_SCENARIO = "plan: {agent: clerk}\nagents: {clerk: {}}\nseeds: 3\n"
FAILING_SCENARIO = PASSING_SCENARIO + "expect: [{outcome: {status: failed}}]\n"
INCONCLUSIVE_SCENARIO = PASSING_SCENARIO + "script: [{turn: 9, says: Never}]\n"
CLIENT_SOURCE = """
import http.client, json, os, pytest

def send_request(url, method, path, body=None):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request(method, path, body and json.dumps(body), {"content-type": "application/json"})
    return json.load(connection.getresponse())

def fetch_answer(url):
    body = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}
    return send_request(url, "POST", "/v1/chat/completions", body)["choices"][0]["message"]["content"]
"""


@pytest.fixture
def run_pytest(pytester):
    def run_pytest(files, *arguments):
        for name, text in files.items():
            (pytester.path / name).parent.mkdir(parents=True, exist_ok=True)
            (pytester.path / name).write_text(text)
        return pytester.runpytest("-p", "pytest_stormlab", "--strict-markers", *arguments)

    return run_pytest


def test_collects_only_by_file_name_or_listed_directory(run_pytest):
    result = run_pytest(
        {
            "pytest.ini": "[pytest]\nstormlab_scenarios = storms\n",
            "named.stormlab.yml": PASSING_SCENARIO,
            "storms/deep/listed.yaml": PASSING_SCENARIO,
            "storms/notes.txt": "",
            "storms-old/unlisted.yaml": PASSING_SCENARIO,
            "scenarios/unlisted.yaml": PASSING_SCENARIO,
            "compose.yaml": "services: {}\n",
        },
        "-v",
    )
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["named.stormlab.yml::named PASSED*", "storms/deep/listed.yaml::listed PASSED*"])


def test_each_failure_shows_its_finding_and_a_replay_of_its_own(run_pytest):
    result = run_pytest({"one/a b.stormlab.yaml": FAILING_SCENARIO, "two/a b.stormlab.yaml": FAILING_SCENARIO}, "-rN")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["FAIL *expectation: *"])
    commands = {line.partition("Replay: ")[2] for line in result.outlines if "Replay: " in line}
    assert [subprocess.run(shlex.split(command)).returncode for command in commands] == [1, 1]


@pytest.mark.parametrize(
    ("scenario", "expected_message"), [(INCONCLUSIVE_SCENARIO, "*1 inconclusive*"), ("sedes: 3\n", "error: *sedes*")]
)
def test_only_a_pass_verdict_succeeds(run_pytest, scenario, expected_message):
    result = run_pytest({"a.stormlab.yaml": scenario})
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([expected_message])


def test_forwards_options(run_pytest, pytester):
    result = run_pytest({"a.stormlab.yaml": FAILING_SCENARIO}, "--stormlab-args=--seeds 2 --out kept")
    result.stdout.fnmatch_lines(["*; 2 runs in *"])
    assert len(list(pytester.path.glob("kept/*.yaml"))) == 1


def test_the_marker_selects_scenarios(run_pytest):
    result = run_pytest(
        {"a.stormlab.yaml": FAILING_SCENARIO, "test_unit.py": "def test_unit(): pass"}, "-m", "not stormlab"
    )
    result.assert_outcomes(passed=1, deselected=1)


def test_scenario_uses_the_interpreter_of_pytest(run_pytest):
    application = "import sys\nsys.exit(f'prefix={sys.prefix};')"
    result = run_pytest({"app.py": application, "a.stormlab.yaml": "target: {command: [python, app.py]}\nseeds: 1"})
    assert f"prefix={sys.prefix};" in result.stdout.str()


def test_names_a_missing_command(run_pytest, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = run_pytest({"a.stormlab.yaml": PASSING_SCENARIO})
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["the `stormlab` command is not on PATH"])


def test_the_mock_is_shared_reset_and_stopped(run_pytest, pytester, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the user's own")
    tests = """
@pytest.mark.parametrize("attempt", [1, 2])
def test_mock(stormlab_url, attempt):
    assert (os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]) == (stormlab_url + "/v1", "stormlab")
    assert os.environ["OLLAMA_HOST"] == os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] == stormlab_url
    assert fetch_answer(stormlab_url)
    assert len(send_request(stormlab_url, "GET", "/stormlab/requests")["requests"]) == 1
    with open("urls", "a") as urls:
        print(stormlab_url, file=urls)

def test_other():
    assert os.environ["OPENAI_API_KEY"] == "the user's own"
"""
    run_pytest({"test_mock.py": CLIENT_SOURCE + tests}).assert_outcomes(passed=3)
    assert len(set((pytester.path / "urls").read_text().split())) == 1
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def test_mock_follows_a_script_or_reports_its_error(run_pytest):
    tests = """
@pytest.mark.stormlab_script("mock.yaml")
def test_scripted(stormlab_url):
    assert fetch_answer(stormlab_url) == "Approved"

@pytest.mark.stormlab_script("absent.yaml")
def test_absent(stormlab_url):
    pass
"""
    result = run_pytest({"unit/test_mock.py": CLIENT_SOURCE + tests, "unit/mock.yaml": "script: [{says: Approved}]"})
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["error: *absent.yaml*"])
