"""What the pages, the API and the gateway share on the way in and out."""
