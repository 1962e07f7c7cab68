"""`agentmw demo`: add a node, record, train and evolve, on a real model."""
