"""Image references, and their rewriting to private mirrors."""
