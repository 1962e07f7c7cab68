"""One HTML file that shows a store."""
