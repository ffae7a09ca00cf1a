"""What `rouse uninstall` does. It deletes no queue, no job and no CRD."""
