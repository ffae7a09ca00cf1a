"""The admission webhook, which holds labelled work from its creation."""
