"""The cosdisc command: arguments in, text out."""
