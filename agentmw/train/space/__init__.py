"""SPACE (arXiv 2609.02042): teach a policy where its chunks of actions end."""
