"""What is known: the model, the in-memory view, the backlog of waiting jobs and the ledger."""
