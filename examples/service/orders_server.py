"""The MCP server that has the order service's tools."""

from mcp.server import MCPServer

server = MCPServer("orders")


@server.tool()
def find_order(order_id: str) -> str:
    """Returns the status of an order."""
    return f"Order {order_id} has shipped."


server.run()
