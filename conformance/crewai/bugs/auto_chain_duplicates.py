"""CrewAI: with `auto_chain=True`, each request of an agent repeats the input that the server has already stored.

Install crewai, and run this file. It exits with status 1 if the bug is present.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Any

from crewai import LLM, Agent
from crewai.tools import tool

PROMPT = "Where are my orders?"
TOOL_CALL_COUNT = 3
# The items that the model reads for each response: the chain of `previous_response_id`, then the request's input.
contexts: list[list[dict[str, Any]]] = []
stored_chains: dict[str, list[dict[str, Any]]] = {}


class ResponsesHandler(BaseHTTPRequestHandler):
    """Stores each response, and calls `find_order` in the first `TOOL_CALL_COUNT` of them."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        contexts.append(stored_chains.get(request.get("previous_response_id"), []) + request["input"])
        index = len(contexts)
        output: dict[str, Any]
        if index <= TOOL_CALL_COUNT:
            arguments = json.dumps({"order": index})
            output = {"type": "function_call", "call_id": f"call_{index}", "name": "find_order", "arguments": arguments}
        else:
            output = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        stored_chains[f"resp_{index}"] = [*contexts[-1], output]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"id": f"resp_{index}", "status": "completed", "output": [output]}).encode())


@tool
def find_order(order: int) -> str:
    """Returns the status of an order."""
    return f"Order {order} was delivered."


server = HTTPServer(("127.0.0.1", 0), ResponsesHandler)
Thread(target=server.serve_forever, daemon=True).start()
base_url = f"http://127.0.0.1:{server.server_port}"
llm = LLM(model="openai/gpt-5", api="responses", auto_chain=True, base_url=base_url, api_key="unused")
agent = Agent(role="orders", goal="Help the customer.", backstory="You look up orders.", llm=llm, tools=[find_order])
agent.kickoff(PROMPT)

prompt_count = json.dumps(contexts[-1]).count(PROMPT)
if prompt_count > 1:
    sys.exit(
        f"BUG: the last context has {len(contexts[-1])} items instead of {1 + 2 * TOOL_CALL_COUNT},"
        f" with {prompt_count} copies of the prompt"
    )
