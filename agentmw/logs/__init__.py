"""What recorded and imported runs hold."""
