"""Batched, branchable rollouts for the trainers."""
