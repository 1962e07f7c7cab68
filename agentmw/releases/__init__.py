"""The registry of promoted policies, and the places that can hold one."""
