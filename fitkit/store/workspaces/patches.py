"""JSON patches, one at a time or as a grid of signals, and applying them to a workspace."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jsonpatch
import jsonpointer

from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike, choose, expanded, file_stem, format_suffix, split_source
from fitkit.store.workspaces.documents import Document, digest, load, require_size
from fitkit.store.workspaces.schema import PatchsetSpec, is_patchset, validated

MAX_OPERATIONS = 100_000  # of one patch
# A number between underscores or hyphens, as in "sbottom_1000_131_1". Its decimal point may be a
# "p". A hyphen is its sign only after an underscore or at the start, as in "coupling_-2".
NUMBER_IN_NAME = re.compile(r"(?:(?<![^_])-|(?<![^_-]))\d+(?:[p.]\d+)?(?=[_-]|\.\D|$)")

# A patch, a patchset or a patch of one, or a list of several patches to apply in turn.
PatchSource = PathLike | jsonpatch.JsonPatch | Mapping[str, Any] | Sequence[Any]


class Patch(NamedTuple):
    """One JSON patch, with its coordinates in a grid and the digests of its workspace if known."""

    name: str
    place: str
    operations: list[Any]
    values: tuple[float | str, ...] = ()
    digests: Mapping[str, str] = {}


class Patchset(NamedTuple):
    """Patches for one workspace, and the names of their coordinates."""

    place: str
    labels: tuple[str, ...]
    patches: list[Patch]


def read_patches(source: PatchSource | None) -> list[Patch]:
    """The patches to apply in turn. A patchset must have been narrowed to one of its patches."""
    patches = []
    for patchset in read_patchsets(source):
        names = [patch.name for patch in patchset.patches]
        choose("signal", None, names, patchset.place)
        patches += patchset.patches
    return patches


def read_patchsets(source: PatchSource | None) -> list[Patchset]:
    """What each of some sources holds. A single patch is a set of one."""
    if source is None:
        return []
    if isinstance(source, str | os.PathLike):
        return [_from_path(source)]
    if isinstance(source, jsonpatch.JsonPatch):  # as those of a pyhf.PatchSet are
        return read_patchsets(source.patch)
    if isinstance(source, list | tuple) and not any(map(_is_operation, source)):
        return [patchset for item in source for patchset in read_patchsets(item)]
    return [_from_document(load(source, "The patch"), "patch")]  # type: ignore[arg-type]


def patched(workspace: Document, patches: Sequence[Patch]) -> Document:
    """The workspace with the patches applied in turn. The original is unchanged."""
    if not patches:
        return workspace
    require_digests(workspace, patches)
    text = json.dumps(workspace.content)
    content = json.loads(text)
    size = len(text)
    place = f"{workspace.place} with {' and '.join(patch.place for patch in patches)}"
    for patch in patches:
        for number, operation in enumerate(json.loads(json.dumps(patch.operations))):
            try:
                if operation["op"] == "copy":  # by which a short patch could fill the memory
                    size += len(json.dumps(jsonpointer.resolve_pointer(content, operation["from"])))
                    require_size(size, place)
                content = jsonpatch.apply_patch(content, [operation], in_place=True)
            except FitkitError:
                raise
            except Exception as error:
                cause = " ".join(str(error).split())[:120]
                raise FitkitError(
                    f"Operation {number} of {patch.place}, {operation['op']!r} at "
                    f"{operation['path']!r}, does not apply to {workspace.place}: {cause}. Check "
                    "that the patch was made for this workspace."
                ) from None
    return Document(content, place)


def require_digests(workspace: Document, patches: Sequence[Patch]) -> None:
    """Refuse patches of a patchset that was made for another workspace."""
    places = {entry: patch.place for patch in patches[::-1] for entry in patch.digests.items()}
    for (algorithm, wanted), place in places.items():
        found = digest(workspace.content, algorithm)
        if found != wanted.lower():
            raise FitkitError(
                f"{place} was made for another workspace: one whose {algorithm} starts with "
                f"{wanted[:12]}, and that of {workspace.place} starts with {found[:12]}. Give the "
                "background-only workspace that was published with it, unchanged. Changes of "
                "your own can follow as a second patch."
            )


def _from_path(source: PathLike) -> Patchset:
    if os.path.isdir(expanded(source)):
        return _from_folder(Path(expanded(source)))
    path, name = split_source(source)
    patchset = _from_document(load(path, "The patch"), _stem(path))
    return patchset if name is None else patchset._replace(patches=[_chosen(patchset, name)])


def _from_document(document: Document, name: str) -> Patchset:
    if not is_patchset(document.content):
        return Patchset(document.place, (), [Patch(name, document.place, _operations(document))])
    spec = validated(PatchsetSpec, document)
    labels = tuple(spec.metadata.labels)
    patches: dict[str, Patch] = {}
    for entry in spec.patches:
        name = entry.metadata.name
        place = f"{document.place}:{name}"
        if name in patches:
            raise FitkitError(f"{document.place} has two patches called {name!r}. Rename one.")
        if len(entry.metadata.values) != len(labels):
            raise FitkitError(
                f"{place} has the values {entry.metadata.values}, and the patchset has the labels "
                f"{list(labels)}. Give one value for each label."
            )
        operations = _operations(Document(entry.patch, place))
        digests = {str(algorithm): text for algorithm, text in spec.metadata.digests.items()}
        patches[name] = Patch(name, place, operations, tuple(entry.metadata.values), digests)
    return Patchset(document.place, labels, list(patches.values()))


def _from_folder(folder: Path) -> Patchset:
    """The single patches in a folder, with the numbers in their names as coordinates."""
    patches = []
    for path in sorted(folder.iterdir()):
        if format_suffix(path) != ".json" or path.name.startswith("."):
            continue
        document = load(path, "The patch")
        if isinstance(document.content, list):  # the workspace may lie beside them
            name = _stem(path)
            values = tuple(float(text.replace("p", ".")) for text in NUMBER_IN_NAME.findall(name))
            patches.append(Patch(name, str(path), _operations(document), values))
    if not patches:
        raise FitkitError(f"{folder} holds no single JSON patches. Name a patch or a patchset.")
    if len({len(patch.values) for patch in patches}) > 1:
        patches = [patch._replace(values=()) for patch in patches]
    patches.sort(key=lambda patch: patch.values)
    labels = tuple(f"x{number + 1}" for number in range(len(patches[0].values)))
    return Patchset(str(folder), labels, patches)


def _chosen(patchset: Patchset, name: str) -> Patch:
    """The patch of this name, or at these coordinates, as in "300,100"."""
    by_name = {patch.name: patch for patch in patchset.patches}
    values = tuple(_value(text.strip()) for text in name.split(","))
    matching = [patch.name for patch in patchset.patches if patch.values == values]
    if name not in by_name and len(matching) == 1:
        (name,) = matching
    return by_name[choose("signal", name, list(by_name), patchset.place)]


def _value(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _stem(path: Path) -> str:
    return re.sub(r"^patch[._]", "", file_stem(path, ".json"))


def _is_operation(item: Any) -> bool:
    return isinstance(item, Mapping) and not is_patchset(item)


def _operations(document: Document) -> list[Any]:
    operations, place = document
    if not isinstance(operations, list):
        raise FitkitError(
            f"{place} is neither a JSON patch, which is a list of operations, nor a patchset. "
            "Give the workspace first, and then its patch."
        )
    if len(operations) > MAX_OPERATIONS:
        raise FitkitError(
            f"{place} has {len(operations):,} operations, past the limit of {MAX_OPERATIONS:,}. "
            "Replace whole samples or channels."
        )
    for number, operation in enumerate(operations):
        if not isinstance(operation, dict) or not {"op", "path"} <= operation.keys():
            raise FitkitError(f"Operation {number} of {place} needs an 'op' and a 'path'.")
    return operations
