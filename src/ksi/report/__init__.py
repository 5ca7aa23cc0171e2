"""What people take from a store: statistics, the HTML report, exports and the MCP server."""
