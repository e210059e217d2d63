"""A run, on plain values: no module here knows MONAI's config parser."""
