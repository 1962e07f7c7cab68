"""SPACE at run time: several actions from one model call."""
