"""Images: their references, their mirrors, and the registries that hold them."""
