"""Local, served and scripted models."""
