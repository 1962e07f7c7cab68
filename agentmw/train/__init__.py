"""Trainers. Preparing examples needs the store; the tensor code does not."""
