"""The release. `make versions` copies it into the bundles' metadata and the citation."""

__version__ = "0.3.0"
