"""The n-gram branch: a sum of table rows, one for each hashed character n-gram of a name."""
