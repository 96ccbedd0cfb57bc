"""LlamaIndex: after a run exceeds `max_iterations`, the next run on its `Context` sends a tool call with no result.

`FunctionAgent` keeps the failed run's scratchpad, and appends it after the next user message. OpenAI refuses such a
request with status 400.

Install llama-index-core and llama-index-llms-openai, and run this file. It exits with status 1 if the bug is present.
"""

import asyncio
import json
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Any

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.workflow import Context
from llama_index.core.workflow.errors import WorkflowRuntimeError
from llama_index.llms.openai import OpenAI

MAX_ITERATIONS = 2
requests: list[dict[str, Any]] = []


class ChatHandler(BaseHTTPRequestHandler):
    """Calls `find_order` in the first `MAX_ITERATIONS` replies, and answers with text afterwards."""

    def do_POST(self) -> None:
        requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        function = {"name": "find_order", "arguments": "{}"}
        call = {"id": f"call_{len(requests)}", "type": "function", "function": function}
        reply = {"tool_calls": [call]} if len(requests) <= MAX_ITERATIONS else {"content": "Done."}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "message": {"role": "assistant", **reply}}]}).encode())


async def find_order() -> str:
    """Returns the status of the order."""
    return "Pending."


async def run_conversation(base_url: str) -> None:
    llm = OpenAI(model="gpt-5", api_base=base_url, api_key="unused")
    agent = FunctionAgent(llm=llm, tools=[find_order], streaming=False)
    context = Context(agent)
    with suppress(WorkflowRuntimeError):
        await agent.run(user_msg="Where is my order?", ctx=context, max_iterations=MAX_ITERATIONS)
    await agent.run(user_msg="Is there any news?", ctx=context)


server = HTTPServer(("127.0.0.1", 0), ChatHandler)
Thread(target=server.serve_forever, daemon=True).start()
asyncio.run(run_conversation(f"http://127.0.0.1:{server.server_port}"))

messages = requests[MAX_ITERATIONS]["messages"]
print("The roles in the first request of the second run:", [message["role"] for message in messages])
call_ids = {call["id"] for message in messages for call in message.get("tool_calls", [])}
if unanswered_ids := call_ids - {message.get("tool_call_id") for message in messages}:
    sys.exit(f"BUG: the request has no result for {sorted(unanswered_ids)}")
