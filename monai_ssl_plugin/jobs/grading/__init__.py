"""Grading from radiology, pathology or both."""
