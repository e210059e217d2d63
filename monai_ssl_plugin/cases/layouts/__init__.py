"""One reader for each way that a data set is laid out. They only find files, and a job lists those that it takes."""
