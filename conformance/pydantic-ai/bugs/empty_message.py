"""Pydantic AI: after a reply with reasoning and an empty message, the retry sends the reasoning item without it.

OpenAI refuses such a request: "Item 'rs_1' of type 'reasoning' was provided without its required following item."
Install pydantic-ai-slim[openai], and run this file. It exits with status 1 if the bug is present.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

# The id or the role of each input item, for each request.
requests: list[list[str]] = []


class EmptyMessageHandler(BaseHTTPRequestHandler):
    """Answers with reasoning and a message, which is empty in the first reply."""

    def do_POST(self) -> None:
        items = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        requests.append([item.get("id") or item["role"] for item in items])
        number = len(requests)
        text: dict[str, object] = {"type": "output_text", "text": "" if number == 1 else "No news.", "annotations": []}
        output = [
            {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "opaque"},
            {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": [text]},
        ]
        response = {"id": f"resp_{number}", "created_at": 0, "model": "gpt-5", "status": "completed", "output": output}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())


server = HTTPServer(("127.0.0.1", 0), EmptyMessageHandler)
Thread(target=server.serve_forever, daemon=True).start()
provider = OpenAIProvider(base_url=f"http://127.0.0.1:{server.server_port}", api_key="unused")
Agent(OpenAIResponsesModel("gpt-5", provider=provider)).run_sync("Is there any news?")
print(f"input items of each request: {requests}")
if "rs_1" in requests[-1] and "msg_1" not in requests[-1]:
    sys.exit("BUG: the retry has the reasoning item rs_1 without its message msg_1")
