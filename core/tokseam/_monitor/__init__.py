"""Watches tokseam at work: checks results against the stock libraries, and times the calls."""
