"""The run record, the store and the recorder."""
