"""What the pages, the API and the gateway share: the host check and the limit on bodies."""
