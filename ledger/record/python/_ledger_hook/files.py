"""Follows Python's audit events to the first-party files that run, are read and are written, and to other processes."""

import os
import sys

from . import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Folders that tools fill: by their name, by a file in them, and by the variable that names them.
_FOREIGN_NAMES = (".git", ".cache", ".locks", "__pycache__", "site-packages", "dist-packages", "node_modules")
_FOREIGN_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_FOREIGN_VARIABLES = (
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "TORCH_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "VLLM_CACHE_ROOT",
    "XDG_CACHE_HOME",
    "PYTHONPYCACHEPREFIX",
    "TMPDIR",
)
# Outside the project, only a file that may hold results is of interest.
_STRUCTURED = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".yaml", ".yml", ".toml", ".eval", ".gz", ".zst")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_TOOLS = (journal.HOME, _STANDARD_LIBRARY, sys.base_prefix, sys.prefix + "/bin")

# Each folder met so far, with its path below the project's root, or None if it is not first-party.
_folders: "dict[str, str | None]" = {journal.ROOT: journal.ROOT}
_script = os.path.realpath(sys.argv[0]) if journal.ARGUMENTS and os.path.isfile(sys.argv[0]) else ""
_ran: "set[str]" = set()
# The same files, as their frames name them.
_users_files: "set[str]" = set()
# The latest patterns given to `glob`, which lists folders only as its results are drawn.
_globs: "list[str]" = []
_MOST_GLOBS = 8


def _is_foreign(folder: str) -> bool:
    name = os.path.basename(folder)
    return (
        folder in _TOOLS
        or name in _FOREIGN_NAMES
        or name.endswith((".egg-info", ".dist-info"))
        or name.startswith(("models--", "datasets--"))
        or any(os.path.exists(f"{folder}/{mark}") for mark in _FOREIGN_MARKS)
        or any(folder == os.path.abspath(os.environ.get(variable) or "/") for variable in _FOREIGN_VARIABLES)
    )


def _own_folder(folder: str) -> "str | None":
    if folder not in _folders:
        parent, name = os.path.split(folder)
        above = _own_folder(parent) if name else None
        if above:
            _folders[folder] = None if _is_foreign(folder) else os.path.join(above, name)
        else:
            _folders[folder] = _own_folder(os.path.realpath(folder)) if os.path.islink(folder) else None
    return _folders[folder]


def _own(path: "Any") -> "str | None":
    if path is None or isinstance(path, int):
        return None
    path = os.fsdecode(path)
    if "/site-packages/" in path:
        return None
    folder, name = os.path.split(os.path.abspath(path))
    own = _own_folder(folder)
    return own and os.path.join(own, name)


def has_run_own_code() -> bool:
    """Whether any of the user's own code has run in this process."""
    return bool(_ran)


def _callers() -> "list[str]":
    """The files on the stack outside the hook, innermost first, up to the first that is not the standard library's."""
    names = []
    frame: Any = sys._getframe(1)
    while frame:
        name = frame.f_code.co_filename
        frame = frame.f_back
        if not name.startswith(journal.HOME):
            names.append(name)
            if "-packages/" in name or not name.startswith((_STANDARD_LIBRARY + "/", "<frozen ")):
                break
    return names or [""]


def is_called_by_user() -> bool:
    """Whether the user's own code is calling, directly or through one module of the standard library."""
    *between, caller = _callers()
    modules = {name for name in between if "_collections_abc" not in name}
    return len(modules) <= 1 and _is_users(caller)


def _is_users(name: str) -> bool:
    return name in _users_files or (name in ("<string>", "<stdin>") and journal.ARGUMENTS[:1] in (["-c"], ["-"], [""]))


def read(path: "Any") -> None:
    """Reports `path` as read, if it is a first-party file."""
    own = _own(path)
    if own and os.path.isfile(own):
        journal.once("read", own)


def _opened_for_reading(path: "Any") -> None:
    own = _own(path)
    if own and os.path.isfile(own):
        journal.once("read", own)
    elif own and not os.path.exists(own) and is_called_by_user():
        journal.once("absent", own)


def _connected(database: "Any") -> None:
    name = os.fsdecode(database)
    if name.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        name = unquote(urlsplit(name).path)
    own = _own(name)
    if own and os.path.isfile(own):
        journal.once("database", own)


def _globbed(folder: "Any", *parts: "Any") -> None:
    _globs.append(os.path.abspath(os.path.join(os.fsdecode(folder or "."), *map(os.fsdecode, parts))))
    del _globs[:-_MOST_GLOBS]


def _listed(path: "Any") -> None:
    if isinstance(path, int):
        return
    folder = os.path.abspath(os.fsdecode(path or "."))
    own = None if "/site-packages" in folder else _own_folder(folder)
    if not own or sys._getframe(2).f_code.co_filename.startswith(journal.HOME):
        return
    callers = _callers()
    by_user = _is_users(callers[-1])
    # The import system, and libraries that look for packages, list every folder on the path.
    if "importlib" in callers[0] or (not by_user and folder in map(os.path.abspath, [".", *sys.path])):
        return
    from . import listings

    is_glob = len(callers) > 1 and any("/glob.py" in name or "/pathlib" in name for name in callers[:-1])
    is_glob = is_glob and sys._getframe(2).f_code.co_name not in ("iterdir", "_walk")
    listings.report(folder, own, _globs if is_glob else [], by_user)


def _sent(connection: "Any", data: "Any") -> None:
    if isinstance(data, bytes) and data.startswith(b"POST "):
        from . import unseen

        unseen.request(f"{connection.host}:{connection.port}", data.split(None, 2)[1].decode())


def _spawned(*_: "Any") -> None:
    """What another program writes is not seen. Libraries start some to ask about the machine, which write nothing."""
    journal.once("spawn", "user" if _is_users(_callers()[-1]) else "library")


def _written(path: "Any") -> None:
    own = _own(path)
    if own:
        journal.once("written", own)
    elif not isinstance(path, int) and os.fsdecode(path).endswith(_STRUCTURED):
        caller = _callers()[-1]
        by_user = _is_users(caller) or "/pandas/" in caller
        journal.once("written-elsewhere", os.path.abspath(os.fsdecode(path)), "user" if by_user else "library")


def _executed(name: str) -> None:
    if name.startswith("<") or "/site-packages/" in name:
        return
    path = _own(name)
    # A script outside the project is first-party too, with the modules beside it, unless a package installed it.
    beside_script = _script and os.path.dirname(os.path.realpath(name)) == os.path.dirname(_script)
    if not path and beside_script and os.path.dirname(_script) not in _TOOLS:
        path = os.path.realpath(name)
    if path:
        _users_files.add(name)
    if path and path not in _ran and os.path.isfile(path):
        _ran.add(path)
        with open(path, "rb") as source:
            journal.write("code", path, source.read())


def _started(arguments: "Any", variables: "Any") -> None:
    _spawned()
    if not os.path.basename(os.fsdecode(arguments[0])).startswith("python"):
        return
    search_path = os.fsdecode((os.environ if variables is None else variables).get("PYTHONPATH", ""))
    caller: Any = sys._getframe()
    while caller.f_code.co_filename.startswith(journal.HOME) or caller.f_globals["__name__"] == "subprocess":
        caller = caller.f_back
    # Libraries start isolated Pythons to ask about the machine, which is no concern of the user's.
    if caller.f_code.co_filename in _ran and (journal.HOME not in search_path or arguments[1] in ("-I", "-E", "-S")):
        message = "The script started a Python that the hook cannot reach: it was not seeded, traced or captured."
        journal.warn("python-unwatched", message, "Add to PYTHONPATH, do not replace it; drop -I, -E and -S.")


_HANDLERS: "dict[str, Any]" = {
    "open": lambda path, _, flags: _written(path) if flags & (os.O_WRONLY | os.O_RDWR) else _opened_for_reading(path),
    "exec": lambda code: _executed(getattr(code, "co_filename", "<")),
    "os.rename": lambda _, target, *__: _written(target),
    # An import names a file only when it is a native extension.
    "import": lambda _, path, *__: read(path),
    "ctypes.dlopen": read,
    "subprocess.Popen": lambda _, arguments, __, variables: _started(arguments, variables),
    "os.system": _spawned,
    "os.posix_spawn": _spawned,
    "os.fork": lambda: journal.once("spawn", "library"),
    "os.exec": lambda *_: journal.write("end"),
    "sys.excepthook": lambda _, kind, *__: journal.write("crash", f"ended with {kind.__name__}"),
    "sqlite3.connect": _connected,
    "os.listdir": _listed,
    "os.scandir": _listed,
    "glob.glob/2": lambda pattern, _, root, __: _globbed(root, pattern),
    "glob.glob": lambda pattern, _: _globbed(None, pattern) if sys.version_info < (3, 10) else None,
    "pathlib.Path.glob": _globbed,
    "pathlib.Path.rglob": lambda folder, pattern: _globbed(folder, "**", pattern),
    "http.client.send": _sent,
}


def audit(event: str, arguments: "tuple[Any, ...]", handlers: "dict[str, Any]" = _HANDLERS) -> None:
    """Python calls this for every audit event, even after it has cleared this module's globals."""
    if event in handlers:
        try:
            handlers[event](*arguments)
        except Exception:
            # The operation itself is about to fail on the same argument, and must do so in its own words.
            pass
