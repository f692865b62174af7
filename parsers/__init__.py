"""Readers for source models. Each format's package is imported only when a file needs it."""
