"""Plain records. Every dialect is translated into these, and nothing here does I/O."""
