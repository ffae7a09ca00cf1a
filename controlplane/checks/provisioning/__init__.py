"""The ProvisioningRequest admission check."""
