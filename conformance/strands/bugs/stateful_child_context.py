"""Strands: `as_tool(preserve_context=False)` does not reset a stateful model, so a call sees the previous one.

Install strands-agents[openai], and run this file. It exits with status 1 if the bug is present.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Any

from strands import Agent
from strands.models.openai_responses import OpenAIResponsesModel

requests: list[dict[str, Any]] = []


class ResponsesHandler(BaseHTTPRequestHandler):
    """Records each request, and answers it with text."""

    def do_POST(self) -> None:
        requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        response = {"id": f"resp_{len(requests)}"}
        output = {"type": "response.output_text.delta", "delta": "Done."}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        created, completed = ({"type": f"response.{state}", "response": response} for state in ("created", "completed"))
        for event in (created, output, completed):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


server = HTTPServer(("127.0.0.1", 0), ResponsesHandler)
Thread(target=server.serve_forever, daemon=True).start()
client_args = {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "unused"}
model = OpenAIResponsesModel(model_id="gpt-5", stateful=True, client_args=client_args)
orders = Agent(model, name="orders", callback_handler=None).as_tool(preserve_context=False)
for customer in ("customer-1", "customer-2"):
    coordinator = Agent(model, tools=[orders], callback_handler=None)
    coordinator.tool.orders(input=f"Find the orders of {customer}.")

if response_id := requests[1].get("previous_response_id"):
    sys.exit(f"BUG: the request for customer-2 continues {response_id}, the conversation of customer-1")
