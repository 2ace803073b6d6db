"""Running a detector on files and datasets."""
