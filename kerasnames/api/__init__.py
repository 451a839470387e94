"""The public functions and classes. They parse arguments and delegate to the other packages."""
