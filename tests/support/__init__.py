"""Helpers shared by the tests and the sweep scripts."""
