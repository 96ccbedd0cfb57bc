"""Strands: with `stateful=True`, a turn limit discards the last tool result, and every later prompt is refused.

The stored response ends with a function call, and Strands clears the message that has its output. The Responses API
refuses a request that continues such a response without that output.

Install strands-agents[openai], and run this file. It exits with status 1 if the bug is present.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Any

from strands import Agent, tool
from strands.models.openai_responses import OpenAIResponsesModel

CALL = {"type": "function_call", "call_id": "call_1", "name": "refund", "arguments": "{}"}
requests: list[dict[str, Any]] = []


class ResponsesHandler(BaseHTTPRequestHandler):
    """Calls `refund` in `resp_1`, and answers with text in later responses."""

    def do_POST(self) -> None:
        requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        response = {"id": f"resp_{len(requests)}"}
        if len(requests) == 1:
            output = {"type": "response.output_item.added", "item": CALL}
        else:
            output = {"type": "response.output_text.delta", "delta": "Done."}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        created, completed = ({"type": f"response.{state}", "response": response} for state in ("created", "completed"))
        for event in (created, output, completed):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


@tool
def refund() -> str:
    """Refunds the order."""
    return "Refunded."


server = HTTPServer(("127.0.0.1", 0), ResponsesHandler)
Thread(target=server.serve_forever, daemon=True).start()
client_args = {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "unused"}
model = OpenAIResponsesModel(model_id="gpt-5", stateful=True, client_args=client_args)
agent = Agent(model, tools=[refund], callback_handler=None)
print("The first stop_reason:", agent("Refund the order.", limits={"turns": 1}).stop_reason)
agent("Is there any news?")

print("The input of the second request:", json.dumps(requests[1]["input"]))
has_output = any(item.get("type") == "function_call_output" for item in requests[1]["input"])
if requests[1].get("previous_response_id") == "resp_1" and not has_output:
    sys.exit("BUG: the request continues resp_1 without the output of its function call call_1")
