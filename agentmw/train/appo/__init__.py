"""APPO (arXiv 2606.12384): branch where a rollout's decisions are, and credit what led up to them."""
