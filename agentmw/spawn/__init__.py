"""JevSpawn: score finite actions and explore their branches in parallel."""
