"""Environments: the protocol, tools as an environment, and public games."""
