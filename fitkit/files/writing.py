"""Writing files whole or not at all, and never over another unasked."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike, expanded

OVERWRITE = "Choose another name, or give overwrite=True (--overwrite on the command line)."


def require_writable(path: PathLike, *, overwrite: bool = False) -> Path:
    """Refuse now a destination that could not be written later. Missing folders are made.

    Parameters
    ----------
    path
        The file to be written.
    overwrite
        Whether it may exist already.

    Returns
    -------
    Path
        The file, with ~ spelled out. It is not created.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     require_writable(f"{folder}/results/scan.root").parent.is_dir()
    True
    """
    file = Path(expanded(path))
    if os.path.exists(file) and not os.path.isfile(file):
        raise FitkitError(f"{file} is a folder or a device. Give the name of a file.")
    if os.path.exists(file) and not overwrite:
        raise FitkitError(f"{file} exists. {OVERWRITE}")
    with _writing(file):
        folder = file.resolve().parent
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            file.stat()  # a name that is too long raises here
        TemporaryFile(dir=folder).close()
    return file


def require_suffix(path: PathLike, suffix: str, what: str) -> None:
    """Refuse a name by which readers would not know a file's format."""
    if not expanded(path).lower().endswith(suffix):
        raise FitkitError(f"{what} is to be saved as {path}. End its name in {suffix}.")


@contextmanager
def atomic_write(path: PathLike, *, overwrite: bool = False, keep: bool = False) -> Iterator[Path]:
    """A temporary path with the same suffix, which takes the place of `path` once it is written.

    With `keep`, a file that finds its name taken stays under another, which the error gives: what
    took hours to compute is not lost to a clash of names.
    """
    file = require_writable(path, overwrite=overwrite or keep)
    target = file.resolve()
    name = f"{target.stem[:100]}-{secrets.token_hex(4)}{file.suffix}"
    temporary = target.with_name(f".{name}")
    try:
        with _writing(file):
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if overwrite or not target.exists():
                temporary.replace(target)
            elif keep:
                spare = temporary.replace(target.with_name(name))
                raise FitkitError(f"{file} exists, so the new file is {spare}. {OVERWRITE}")
            else:
                raise FitkitError(f"{file} exists. {OVERWRITE}")
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FitkitError(
            f"{file} cannot be written: {error.strerror or error}. Choose a folder that you may "
            "write in, and that has room."
        ) from error
