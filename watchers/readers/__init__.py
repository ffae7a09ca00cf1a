"""Translation of API objects into the model."""
