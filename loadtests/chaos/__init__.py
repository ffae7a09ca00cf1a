"""Three replicas under load and faults, judged by an auditor that shares no logic with them."""
