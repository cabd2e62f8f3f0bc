"""The clients of MCP servers. They run in the host, whatever Python, sandbox or machine the cells have."""
