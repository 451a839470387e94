"""Read and write tabular files, and detect their header row and name columns."""
