"""What differs between the jobs: a folder for each, and the registry that lists them."""
