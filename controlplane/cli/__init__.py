"""The `rouse` command. Each sub-command is a module with `configure(parser)` and `run(options) -> int`."""
