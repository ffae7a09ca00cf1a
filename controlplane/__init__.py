"""What is decided and done: planning, admission, writers, the web server, the sandbox and the command line."""
