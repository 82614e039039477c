"""PyYAML's C loader, which is many times quicker, where it was built."""

import yaml

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
