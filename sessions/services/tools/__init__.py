"""The five context tools, for the model, the API and MCP."""
