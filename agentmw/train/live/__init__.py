"""What the recipes that learn from live rollouts share."""
