"""Reading test lists, and matching their selectors against tests."""
