"""Strands: an OpenAI stream that ends with no `finish_reason` is reported as `end_turn`, a normal completion.

Install strands-agents[openai], and run this file. It exits with status 1 if the bug is present.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from strands import Agent
from strands.models.openai import OpenAIModel


class IncompleteStreamHandler(BaseHTTPRequestHandler):
    """Sends the first chunk of a reply, and ends the body without a final chunk or `[DONE]`."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        choice = {"index": 0, "delta": {"role": "assistant", "content": "The refund was"}, "finish_reason": None}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())


server = HTTPServer(("127.0.0.1", 0), IncompleteStreamHandler)
Thread(target=server.serve_forever, daemon=True).start()
client_args = {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "unused"}
result = Agent(OpenAIModel(model_id="gpt-5", client_args=client_args), callback_handler=None)("Is there any news?")
if result.stop_reason == "end_turn":
    sys.exit(f"BUG: stop_reason is end_turn for the incomplete answer {str(result).strip()!r}")
