"""What is known: the model, the in-memory state, the backlog of waiting jobs and the ledger."""
