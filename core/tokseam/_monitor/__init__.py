"""Watches tokseam at work. Its two modules do not depend on each other.

`verify` checks a share of the results against the stock libraries. `meter` times the calls that
tokenize, for the reports of `tokseam run`.
"""
