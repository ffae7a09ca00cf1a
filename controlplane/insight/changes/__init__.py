"""The smallest changes that would start a job. Each is proposed here, and proved by the planner."""
