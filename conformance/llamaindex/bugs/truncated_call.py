"""LlamaIndex: a tool call that the token limit truncated is executed, with `None` for its unfinished argument.

Install llama-index-core and llama-index-llms-openai, and run this file. It exits with status 1 if the bug is present.
"""

import asyncio
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI

TRUNCATED_CALL = {"id": "call_1", "type": "function", "function": {"name": "refund", "arguments": '{"order": "10'}}
refunded_orders: list[str] = []


class TruncatedCallHandler(BaseHTTPRequestHandler):
    """Answers the user's message with `TRUNCATED_CALL`, and a tool result with text."""

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        if messages[-1]["role"] == "user":
            choice = {"message": {"role": "assistant", "tool_calls": [TRUNCATED_CALL]}, "finish_reason": "length"}
        else:
            choice = {"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())


async def refund(order: str) -> str:
    """Refunds an order."""
    refunded_orders.append(order)
    return "Refunded."


async def run_agent(base_url: str) -> None:
    llm = OpenAI(model="gpt-5", api_base=base_url, api_key="unused")
    await FunctionAgent(llm=llm, tools=[refund], streaming=False).run(user_msg="Refund order 1042.")


server = HTTPServer(("127.0.0.1", 0), TruncatedCallHandler)
Thread(target=server.serve_forever, daemon=True).start()
asyncio.run(run_agent(f"http://127.0.0.1:{server.server_port}"))
if refunded_orders:
    sys.exit(f"BUG: refund executed with order={refunded_orders[0]!r} after finish_reason 'length'")
