"""Arm NN's own file format: its schema, and the writer."""
