"""The admission webhook, which suspends or gates labelled work as it is created."""
