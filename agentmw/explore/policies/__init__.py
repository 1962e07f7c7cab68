"""Policy files that ship with the package. Each is also a starting point for your own."""
