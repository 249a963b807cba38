"""Watches tokseam at work.

`verify` checks a share of the results against the stock libraries. `meter` times the calls that
tokenize, for the reports of `tokseam run`, and `stock_rate` gives it what they would have cost.
"""
