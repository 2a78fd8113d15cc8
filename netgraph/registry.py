"""Tables of named functions. A `kind` names one, and the other keys are its parameters."""

import hashlib
import importlib
import inspect
import os
import sys
import sysconfig
import threading
import traceback
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeGuard, TypeVar, Union, get_args, get_origin

from netgraph.aliases import AS_GIVEN
from netgraph.errors import InputError, NetgraphError, shown, suggest
from netgraph.files import locate, read_text
from netgraph.units import Quantity

Function = TypeVar("Function", bound=Callable[..., Any])
Entry = TypeVar("Entry")

_PACKAGE = Path(__file__).parent

_IN_WORDS: dict[Any, str] = {
    int: "a whole number, such as 8",
    float: "a number, such as 0.5",
    bool: "true or false",
    str: "text",
    **dict.fromkeys((dict, Mapping), "a mapping, such as {key: value}"),
    os.PathLike: "the path of a file",
}

_loaded: dict[Path, tuple[types.ModuleType, dict[Path, str]]] = {}  # users' files, and the texts they came from
_loading = threading.RLock()


class ParameterError(InputError):
    """A fault in one named key, so that a scenario can point at its line."""

    def __init__(self, message: str, key: object = None) -> None:
        super().__init__(message)
        self.key = key


class Registry(Generic[Entry]):
    """The named members of one family, such as the topologies or the file formats.

    With an entry-point `group` the family is open: other packages offer functions through that group, and users
    may give a function, `file.py:function` or `package.module:function`. `adopt` makes an entry of such a function.
    `key` is the setting that names a member, for the line numbers of errors.
    """

    def __init__(
        self, what: str, group: str | None = None, adopt: Callable[[Any], Entry] = lambda f: f, key: str = "kind"
    ) -> None:
        self.what, self.group, self.adopt, self.key = what, group, adopt, key
        self.entries: dict[str, Entry] = {}

    def register(self, function: Function) -> Function:
        """Offer a function as a `kind`, under its own name. Use it as a decorator.

        Parameters
        ----------
        function : function
            A topology returns a graph, a routing policy takes `(graph, src, dst)` and returns a path, and a step takes
            the workload first. Its further parameters become the keys of that `kind`.

        Examples
        --------
        >>> @ng.topologies.register
        ... def one_link(bandwidth="1 GB/s"):
        ...     return nx.DiGraph([(0, 1, {"bandwidth": bandwidth})])
        >>> step = {"kind": "send", "src": 0, "dst": 1, "size": "1 MB"}
        >>> ng.run({"topology": {"kind": "one_link", "bandwidth": "2 GB/s"}, "workload": [step]}).makespan
        0.0005
        """
        self.entries[function.__name__] = self.adopt(function)
        return function

    def names(self) -> list[str]:
        return sorted({*self.entries, *self._entry_points()})

    def find(self, kind: object) -> Entry:
        if isinstance(kind, str) and kind in self.entries:
            return self.entries[kind]
        if self.group and callable(kind):
            return self.adopt(kind)
        if self.group and isinstance(kind, str):
            if ":" in kind:
                return self.adopt(load_function(kind))
            if entry := self._entry_points().get(kind):
                with users_code(f"loading {entry.value}"):
                    return self.adopt(entry.load())
        raise ParameterError(f"unknown {self.what} {shown(kind)}; {suggest(kind, self.names())}", self.key)

    def parse(self, spec: object) -> tuple[Entry, dict[str, Any]]:
        """The entry and the parameters of `name` or `{kind: name, ...}`."""
        if not isinstance(spec, Mapping):
            return self.find(spec), {}
        if "kind" not in spec:
            raise InputError(f"a {self.what} needs a `kind`; {suggest('', self.names())}")
        return self.find(spec["kind"]), {key: value for key, value in spec.items() if key != "kind"}

    def _entry_points(self) -> dict[str, Any]:
        from importlib.metadata import entry_points

        return {entry.name: entry for entry in entry_points(group=self.group)} if self.group else {}


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", None) or name_of(getattr(function, "func", type(function)))


def accepts(function: Callable[..., Any], name: str) -> bool:
    """Whether a function has a parameter of this name, or takes any keyword."""
    own = inspect.signature(function).parameters
    return name in own or any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values())


def is_spec_by_key(value: object) -> TypeGuard[Mapping[Any, Any]]:
    """Whether this maps keys to specs, as in `{tp: ring, dp: tree}`, and is not itself one."""
    return isinstance(value, Mapping) and not {"kind", "file"} & set(value)


def is_built_in(function: Callable[..., Any]) -> bool:
    return str(getattr(function, "__module__", "")).startswith("netgraph.")


def parameters(function: Callable[..., Any], skip: int = 0) -> dict[str, inspect.Parameter]:
    """The parameters that can be given by name, after the first `skip`."""
    found = list(inspect.signature(function).parameters.values())[skip:]
    return {p.name: p for p in found if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def check_options(
    function: Callable[..., Any], options: Mapping[str, Any], skip: int, supplied: str = ""
) -> dict[str, Any]:
    """Options checked against a function's parameter names, and converted to its annotations.

    The caller provides the first `skip` parameters and the one called `supplied`.
    """
    check_names(function, options, skip, name_of(function), supplied)
    valid = parameters(function, skip)
    return {key: _converted(function, key, value) if key in valid else value for key, value in options.items()}


def check_names(
    function: Callable[..., Any],
    keys: Collection[str],
    skip: int,
    what: str,
    supplied: str = "",
    hints: Sequence[str] = (),
) -> None:
    """Refuse a key that is no parameter, and a required parameter that is no key. `hints` are suggested too."""
    valid = parameters(function, skip)
    valid.pop(supplied, None)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
    for key in keys:
        if key not in valid and not (takes_any and isinstance(key, str)):
            raise ParameterError(f"{what} has no parameter {shown(key)}; {suggest(key, [*valid, *hints])}", key)
    for key, parameter in valid.items():
        if parameter.default is parameter.empty and key not in keys:
            raise InputError(f"{what} needs `{key}`")


def call(function: Callable[..., Any], options: Mapping[str, Any], *args: Any) -> Any:
    """Call a function with options that came from a file or the command line."""
    checked = check_options(function, options, len(args))
    if is_built_in(function):
        return function(*args, **checked)
    with users_code(name_of(function)):
        return function(*args, **checked)


def _converted(function: Callable[..., Any], key: str, value: Any) -> Any:
    annotation = inspect.signature(function).parameters[key].annotation
    try:
        if isinstance(annotation, str):
            annotation = eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
        if _plainly_is(value, annotation):
            return value
        adapter = _adapter(annotation)
    except Exception:  # an annotation that only a type checker can read
        return value
    import pydantic

    try:
        converted = adapter.validate_python(value)
    except pydantic.ValidationError:
        raise ParameterError(f"`{key}` cannot be {shown(value)}; it takes {_wanted(annotation)}", key) from None
    if isinstance(value, bool) and not isinstance(converted, bool) and bool not in get_args(annotation):
        raise ParameterError(f"`{key}` cannot be {str(value).lower()}; it is not a switch", key)
    return converted


def _wanted(annotation: Any) -> str:
    """What an annotation allows, in words and with an example."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (types.UnionType, Union):
        if set(get_args(Quantity)) <= set(arguments):
            return "a number, or text with a unit, such as '1 MB', '100 GB/s' or '2 us'"
        return ", or ".join(dict.fromkeys(_wanted(one) for one in arguments if one is not type(None)))
    if origin is Annotated:
        return _wanted(arguments[0])
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (Sequence, list, tuple):
        return "a list of whole numbers, such as [8, 8]" if arguments[:1] == (int,) else "a list in square brackets"
    return _IN_WORDS.get(origin, f"a {name_of(origin)}")


def _plainly_is(value: Any, annotation: Any) -> bool:
    """Most values need no converting, and pydantic is slow to import."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (types.UnionType, Union):
        return any(_plainly_is(value, one) for one in arguments)
    if origin is Annotated and AS_GIVEN in arguments:
        return True
    if origin is Sequence:
        return type(value) is list and all(_plainly_is(item, arguments[0]) for item in value)
    return annotation in (Any, inspect.Parameter.empty, type(value))


@cache
def _adapter(annotation: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(annotation, config=pydantic.ConfigDict(arbitrary_types_allowed=True))


@contextmanager
def users_code(what: str, error_type: type[NetgraphError] = InputError) -> Iterator[None]:
    """Report a failure in the user's own code as one of our errors, with its file and line."""
    try:
        yield
    except (NetgraphError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if _is_users_file(Path(frame.filename))]
        where = f" at {theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""
        raise error_type(f"{what} failed{where}: {type(error).__name__}: {error}") from error


def _is_users_file(path: Path) -> bool:
    in_library = path.is_relative_to(sysconfig.get_path("stdlib")) or "site-packages" in path.parts
    return not in_library and not path.is_relative_to(_PACKAGE)


def load_function(reference: str) -> Callable[..., Any]:
    """Import `file.py:function` or `package.module:function`. This runs the user's code."""
    source, _, name = reference.rpartition(":")
    with users_code(f"loading {source}"):
        module = _load_file(source) if source.endswith(".py") else importlib.import_module(source)
    function = getattr(module, name, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"{source} has no function {name!r}; {suggest(name, defined)}")
    return function


def _load_file(source: str) -> types.ModuleType:
    """A file is loaded once, and afresh when it or a neighbour that it imports has been edited."""
    path = locate(source).absolute()
    with _loading:
        module, texts = _loaded.get(path, (None, {}))
        if module is None or any(not file.exists() or read_text(file) != text for file, text in texts.items()):
            module, texts = _loaded[path] = _execute(path)
    return module


def _execute(path: Path) -> tuple[types.ModuleType, dict[Path, str]]:
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    texts, before = {path: read_text(path)}, set(sys.modules)
    sys.path.insert(0, str(path.parent))
    importlib.invalidate_caches()
    # Python trusts cached bytecode after an edit that keeps a file's size and the second of its last change.
    setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(texts[path], str(path), "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = setting
        sys.path.remove(str(path.parent))
        # Its neighbours are forgotten again: another folder may have modules of the same names.
        for other in set(sys.modules) - before:
            file, stem = getattr(sys.modules[other], "__file__", None), path.parent / other.partition(".")[0]
            if file and file.endswith(".py") and (file == f"{stem}.py" or Path(file).is_relative_to(stem)):
                texts[Path(file)] = read_text(file)
                del sys.modules[other]
    return module, texts
