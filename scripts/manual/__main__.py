from pathlib import Path

from . import pages

for name, text in pages().items():
    Path("docs", name).write_text(text, encoding="utf-8")
