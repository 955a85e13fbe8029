"""Ways to run the library: the command line, batches, a web router, MCP and Temporal.

Import the submodule that you need, such as `orchestral_hosts.web`.
"""
