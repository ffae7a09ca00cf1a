"""The ways in which ACK, scheduler-plugins and Volcano users declare a gang."""
