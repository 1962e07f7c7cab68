"""Dream-RSI: a supervised search whose policy is evolved by replay."""
