"""What the planner looks at: policy, thresholds, prices, budgets, and the cuts open to it."""
