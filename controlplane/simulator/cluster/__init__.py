"""A cluster in memory: its objects, and the controllers that Rouse relies on. Nothing here schedules."""
