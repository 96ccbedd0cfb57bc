"""Microsoft Agent Framework: a stream that ends with `response.failed` returns its partial text, and drops the error.

An `error` event at the same position raises `ChatClientException`.

Install agent-framework-core and agent-framework-openai, and run this file.
It exits with status 1 if the bug is present.
"""

import asyncio
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from agent_framework import Agent, AgentResponse
from agent_framework.exceptions import ChatClientException
from agent_framework.openai import OpenAIChatClient

RESPONSE = {"id": "resp_1", "created_at": 0, "model": "gpt-5", "output": []}
ERROR = {"code": "server_error", "message": "The model failed to generate a response."}
POSITION = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
EVENTS = [
    {"type": "response.created", "response": {**RESPONSE, "status": "in_progress"}},
    {"type": "response.output_text.delta", "delta": "The refund was", **POSITION},
    {"type": "response.failed", "response": {**RESPONSE, "status": "failed", "error": ERROR}},
]


class FailedStreamHandler(BaseHTTPRequestHandler):
    """Sends `EVENTS` as server-sent events."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in EVENTS:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


async def stream_response(base_url: str) -> AgentResponse:
    agent = Agent(OpenAIChatClient("gpt-5", base_url=base_url, api_key="unused"))
    return await agent.run("Is there any news?", stream=True).get_final_response()


server = HTTPServer(("127.0.0.1", 0), FailedStreamHandler)
Thread(target=server.serve_forever, daemon=True).start()
try:
    response = asyncio.run(stream_response(f"http://127.0.0.1:{server.server_port}"))
except ChatClientException as error:
    if ERROR["message"] not in str(error):
        raise
else:
    if ERROR["message"] not in response.to_json():
        sys.exit(f"BUG: the run returned {response.text!r} with finish_reason {response.finish_reason}, and no error")
