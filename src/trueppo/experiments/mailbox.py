"""The Ray actor through which run folders travel."""

Files = dict[str, bytes]


class Mailbox:
    """The latest files of each running trial. It lives on the driver's node."""

    def __init__(self) -> None:
        self._files: dict[str, Files] = {}
        self._new: set[str] = set()

    def put(self, name: str, files: Files) -> None:
        self._files[name] = files
        self._new.add(name)

    def get(self, name: str) -> Files | None:
        return self._files.get(name)

    def news(self, ended: list[str]) -> dict[str, Files]:
        found, self._new = {name: self._files[name] for name in self._new}, set()
        for name in ended:
            self._files.pop(name, None)
        return found
