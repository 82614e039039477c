"""One archive of all that a stack needs, for a site with no network: see docs/guides/bundles.md."""
