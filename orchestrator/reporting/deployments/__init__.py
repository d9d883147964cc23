"""A measured point as something to deploy: a script, a Compose file or manifests."""
