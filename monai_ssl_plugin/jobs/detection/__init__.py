"""Lesion detection."""
