"""Following links to folders, without going in circles."""

import os
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class Trail:
    """The real paths of the folders on the way down, and whether that way has led through a link."""

    folders: tuple[str, ...]
    is_linked: bool = False

    @classmethod
    def at(cls, top: str | os.PathLike[str]) -> "Trail":
        return cls((os.path.realpath(top),))

    def real(self, folder: str | os.PathLike[str]) -> str:
        """The real path of something in the last folder."""
        path = os.path.join(self.folders[-1], os.path.basename(folder))
        return os.path.realpath(path) if os.path.islink(path) else path

    def into(self, folder: str | os.PathLike[str]) -> "Trail | None":
        """None where that would close a circle.

        Of folders that all link to each other, each is seen through the others once, and not in every order.
        """
        real, is_link = self.real(folder), os.path.islink(folder)
        if real in self.folders or (is_link and self.is_linked and self._is_reached_from(real)):
            return None
        return Trail((*self.folders, real), self.is_linked or is_link)

    def _is_reached_from(self, start: str) -> bool:
        seen, waiting = {self.folders[0], start}, [start]
        while waiting:
            with suppress(OSError), os.scandir(waiting.pop()) as entries:
                found = {os.path.realpath(entry) for entry in entries if os.path.isdir(entry)} - seen
                if found.intersection(self.folders):
                    return True
                seen |= found
                waiting += found
        return False
