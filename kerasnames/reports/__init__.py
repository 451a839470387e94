"""The HTML reports of `evaluate`, `shares`, `tune` and `compare`, and their SVG charts."""
