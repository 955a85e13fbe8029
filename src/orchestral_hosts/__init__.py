"""What calls the library: the command line, the web router, MCP and Temporal. Import the module that you need."""
