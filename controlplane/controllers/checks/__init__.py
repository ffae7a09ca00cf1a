"""The controllers of admission checks: one that asks for nodes, and one that sends work to other clusters."""
