"""Settings, errors and the asyncio tools that every layer uses."""
