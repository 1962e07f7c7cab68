"""One HTML file about a store, and about the policies that were made from it."""

from agentmw.report.contents import write_report

__all__ = ["write_report"]
