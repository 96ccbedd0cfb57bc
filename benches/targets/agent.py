"""An agent on the standard library: `agent.py plain|polling|looping|helper`.

`helper` calls the tool in an MCP server, which is a child process.
"""

import json
import os
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import stormlab

VARIANT = sys.argv[1]
MAX_TURNS = 4
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": PARAMETERS}}]


def call_model(messages: list[Any]) -> Any:
    body = json.dumps({"model": "mock", "messages": messages, "tools": TOOLS}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"content-type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)["choices"][0]["message"]


@stormlab.tool
def find_order(order: str) -> str:
    return f"{order} was delivered."


def call_helper(method: str, **params: object) -> Any:
    assert helper.stdin and helper.stdout
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=helper.stdin, flush=True)
    return json.loads(helper.stdout.readline())


def execute_call(arguments: str) -> str:
    if VARIANT == "helper":
        return str(call_helper("tools/call", name="find_order", arguments=json.loads(arguments)))
    if VARIANT != "polling":
        return str(find_order(**json.loads(arguments)))
    result = ThreadPoolExecutor().submit(find_order, **json.loads(arguments))
    while not result.done():
        time.sleep(0.1)
    return str(result.result())


def run_agent(text: str) -> str:
    messages: list[Any] = [{"role": "user", "content": text}]
    for _ in range(MAX_TURNS):
        messages.append(reply := call_model(messages))
        if not reply.get("tool_calls"):
            return str(reply["content"])
        for call in reply["tool_calls"]:
            try:
                content = execute_call(call["function"]["arguments"])
            except Exception as error:
                content = f"Error: {error}"
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    raise RuntimeError("too many turns")


def handle_task(task: stormlab.Task) -> str:
    answer = run_agent(task.input)
    while VARIANT == "looping" and "DONE" not in answer:
        answer = run_agent(f"Improve this answer: {answer}")
    return answer


if VARIANT == "helper":
    helper = subprocess.Popen([sys.executable, "server.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    call_helper("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "a", "version": "1"})
    print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=helper.stdin, flush=True)
stormlab.main(handle_task)
