"""The queue tree, with what each queue uses and has used."""
