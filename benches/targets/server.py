"""The MCP server that `agent.py helper` starts."""

import stormlab
from mcp.server.mcpserver import MCPServer

server = MCPServer("orders", log_level="ERROR")


@server.tool()
@stormlab.tool
async def find_order(order: str) -> str:
    return f"{order} was delivered."


server.run()
