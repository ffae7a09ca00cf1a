"""How the cluster is learnt: the API client, list and watch, and one reader per dialect."""
