"""What pages, the API and commands read. Nothing here is on a request's path."""
