"""All that a page reads from a request. Forms check its shape; the rules stay in the services."""
