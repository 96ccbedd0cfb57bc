"""Strands: with `stateful=True`, each request of a tool loop repeats the input that the server has already stored.

Install strands-agents[openai], and run this file. It exits with status 1 if the bug is present.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Any

from strands import Agent, tool
from strands.models.openai_responses import OpenAIResponsesModel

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
        response = {"id": f"resp_{index}"}
        if index <= TOOL_CALL_COUNT:
            call = {"type": "function_call", "call_id": f"call_{index}", "name": "find_order", "arguments": "{}"}
            stored_chains[response["id"]] = [*contexts[-1], call]
            output = {"type": "response.output_item.added", "item": call}
        else:
            output = {"type": "response.output_text.delta", "delta": "They were delivered."}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        created, completed = ({"type": f"response.{state}", "response": response} for state in ("created", "completed"))
        for event in (created, output, completed):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


@tool
def find_order() -> str:
    """Returns the status of the next order."""
    return "Delivered."


server = HTTPServer(("127.0.0.1", 0), ResponsesHandler)
Thread(target=server.serve_forever, daemon=True).start()
client_args = {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "unused"}
model = OpenAIResponsesModel(model_id="gpt-5", stateful=True, client_args=client_args)
Agent(model, tools=[find_order], callback_handler=None)(PROMPT)

prompt_count = json.dumps(contexts[-1]).count(PROMPT)
if prompt_count > 1:
    sys.exit(
        f"BUG: the last context has {len(contexts[-1])} items instead of {1 + 2 * TOOL_CALL_COUNT},"
        f" with {prompt_count} copies of the prompt"
    )
