"""Segmentation of volumes and pictures."""
