"""What is known of each agent. No Django."""
