"""Adapters for create_agent."""
