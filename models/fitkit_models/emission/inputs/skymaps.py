"""Reading HEALPix sky maps a piece at a time, so that a large one never sits in memory whole."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fitkit.arrays import Floats, Ints
from fitkit.errors import FitkitError
from fitkit.files.paths import reading
from fitkit_models.emission.inputs import pixels
from fitkit_models.emission.inputs.columns import factor
from fitkit_models.emission.inputs.distances import Moments, distance_moments, peak_and_width
from fitkit_models.emission.inputs.localisation import Localisation
from fitkit_models.emission.inputs.times import to_mjd

PIECE_BYTES = 1 << 23
MAX_PIXELS = 12 * 4096**2
NEGLIGIBLE_DENSITY = 1e-13  # a steradian; all such pixels together hold under 1.3e-12
NORMALISATION_TOLERANCE = 1e-3
HEALPY_OBJECTS = ("FULLSKY", "PARTIAL")  # what healpy writes in place of a name
KEYS = ("MJD-OBS", "DATE-OBS", "OBJECT", "DISTMEAN", "DISTSTD")
MAX_MEAN_RATIO = 1.5  # between the header's mean distance and that of the pixels
UNSEEN = -1.6375e30  # HEALPix's mark for a pixel with no value


def read_sky_map(path: Path) -> Localisation:
    """A flat or multi-order FITS sky map in equatorial coordinates."""
    from astropy.io import fits
    from astropy.utils.data import get_readable_fileobj

    with (
        reading(path, "a FITS sky map"),
        path.open("rb") as stored,
        get_readable_fileobj(stored, encoding="binary") as file,
    ):
        try:
            primary = fits.Header.fromfile(file)
            header = fits.Header.fromfile(file)
            notes = _check_header(header, path)
            if isinstance(header.get("NSIDE"), str | float) and not _is_multi_order(header):
                header["NSIDE"] = _whole_nside(header["NSIDE"], path)
            pieces = [_occupied(*piece, header, path) for piece in _pieces(file, header)]
            file.read()  # the checksum of a compressed file is at its end
        except EOFError:
            raise FitkitError(
                f"{path} is truncated: it ends before its table of pixels does. Fetch it again."
            ) from None
    order, index, values = (np.concatenate(part, axis=-1) for part in zip(*pieces, strict=True))
    del pieces
    if header["ORDERING"].upper() == "RING" and len(index):
        index = pixels.from_ring(int(order[0]), index)
    order, index, values = pixels.merge(*_in_sequence(order, index, values, path))

    probability = values[0] * pixels.areas(order)
    if not abs(probability.sum() - 1) <= NORMALISATION_TOLERANCE:
        raise FitkitError(
            f"{path} is not normalised: its probabilities sum to {probability.sum():.6g}, not 1. "
            "Check that the map is whole, and that its first column is a probability."
        )
    probability /= probability.sum()
    keys = {key: header.get(key, primary.get(key)) for key in KEYS}
    distances = _distances(probability, values[1], values[2], keys) if len(values) > 1 else {}
    time: Any = keys["MJD-OBS"] or keys["DATE-OBS"]
    timed = time is not None and (not isinstance(time, str) or ":" in time or "-" not in time)
    name = str(keys["OBJECT"] or "").strip()
    return Localisation(
        probability=probability,
        pixels=(order, index),
        name=name if any(map(str.isalpha, name)) and name not in HEALPY_OBJECTS else None,
        mjd=to_mjd(time, f"The time in the header of {path}") if timed else None,
        source=str(path),
        notes=notes,
        **distances,
    )


def _check_header(header: Any, path: Path) -> tuple[str, ...]:
    ordering = str(header.get("ORDERING", "missing")).upper()
    if header.get("XTENSION") != "BINTABLE" or ordering not in ("RING", "NESTED", "NEST", "NUNIQ"):
        raise FitkitError(
            f"{path} is no HEALPix table: its ORDERING is {ordering}. "
            "Give a map whose header says RING, NESTED or NUNIQ."
        )
    frame = str(header.get("COORDSYS", "")).upper()
    if frame not in ("", "C", "Q", "CELESTIAL", "EQUATORIAL", "ICRS"):
        raise FitkitError(
            f"{path} is not in equatorial coordinates: its COORDSYS is {frame!r}. "
            "Rotate it to 'C', for instance with healpy.Rotator."
        )
    return () if frame else (f"{path} names no coordinate system, and is taken as equatorial.",)


def _is_multi_order(header: Any) -> bool:
    return header["ORDERING"].upper() == "NUNIQ"


def _whole_nside(stored: str | float, path: Path) -> int:
    """NSIDE from a header that has it as text, or with a decimal point."""
    digits = re.fullmatch(r"\s*(\d+)(?:\.0*)?\s*", str(stored))
    if digits is None:
        raise FitkitError(f"{path} has NSIDE {stored!r}. Correct it to a power of 2.")
    return int(digits[1])


def _pieces(file: BinaryIO, header: Any) -> Iterator[tuple[Any, int]]:
    """Runs of rows, each as a table of its own, with the number of the first.

    Given a whole gzipped map, astropy holds all of it: 820 MB for GW170817's, where this needs 175.
    """
    from astropy.io import fits

    row_bytes = header["NAXIS1"]
    step = max(PIECE_BYTES // row_bytes, 1)
    piece_header = header.copy()
    for first in range(0, header["NAXIS2"], step):
        piece_header["NAXIS2"] = min(step, header["NAXIS2"] - first)
        size = piece_header["NAXIS2"] * row_bytes
        data = file.read(size)
        if len(data) < size:
            raise EOFError
        piece = piece_header.tostring().encode("ascii") + data
        yield fits.BinTableHDU.fromstring(piece, uint=True).data, first


def _occupied(table: Any, first: int, header: Any, path: Path) -> tuple[Ints, Ints, Floats]:
    """The order, index and (density, DISTMU, DISTSIGMA) of the pixels that hold probability."""
    columns = {column.name.upper(): column for column in table.columns}

    def read(name: str, unit: str | None = None, rows: Any = slice(None)) -> Any:
        values = table[name].reshape(-1)[rows]
        if unit is None:
            return values.astype(np.int64)
        stored_unit = columns[name].unit or unit
        return values.astype(float) * factor(stored_unit, unit, f"{path}, column {name},")

    others = [name for name in columns if name not in ("UNIQ", "PIXEL")]
    known = [name for name in ("PROBDENSITY", "PROB", "PROBABILITY") if name in columns]
    if not known and len(others) != 1:
        raise FitkitError(f"{path} has no column PROB or PROBDENSITY, only {', '.join(columns)}.")
    name = (known or others)[0]
    per_area = name == "PROBDENSITY"
    with np.errstate(invalid="ignore"):
        density = read(name, "sr-1" if per_area else "pix-1")
    count = len(density)
    if _is_multi_order(header):
        if "UNIQ" not in columns or read("UNIQ").min() < 4:
            raise FitkitError(f"{path} is multi-order, so it needs a column UNIQ of 4 or more.")
        order, index = pixels.from_uniq(read("UNIQ"))
    else:
        a_row = count // len(table)
        explicit = "PIXEL" in columns
        index = read("PIXEL") if explicit else first * a_row + np.arange(count)
        total = 12 * header["NSIDE"] ** 2 if explicit else header["NAXIS2"] * a_row
        order = np.broadcast_to(_flat_order(total, header, path), count)
    wrong = ~((density >= 0) & (density < np.inf))
    if wrong.any():
        wrong[wrong] = ~np.isclose(density[wrong], UNSEEN)
    if wrong.any():
        raise FitkitError(
            f"{path} has a probability of {density[wrong][0]:g} in pixel {index[wrong][0]}. "
            "Every value must be finite, and 0 or more."
        )
    if not per_area:
        density /= pixels.areas(order[:1] if order.strides == (0,) else order)
    rows = np.flatnonzero(density > NEGLIGIBLE_DENSITY)
    values = [density[rows]]
    if "DISTMU" in columns and "DISTSIGMA" in columns:
        mu = read("DISTMU", "Mpc", rows)
        sigma = read("DISTSIGMA", "Mpc", rows)
        usable = np.isfinite(mu) & np.isfinite(sigma) & (sigma > 0)
        values += [np.where(usable, mu, np.inf), np.where(usable, sigma, 1.0)]
    return order[rows], index[rows], np.array(values)


def _flat_order(total: int, header: Any, path: Path) -> np.int64:
    order = max(total // 12, 1).bit_length() // 2
    if total != 12 * 4**order or header.get("NSIDE", 2**order) != 2**order:
        raise FitkitError(
            f"{path} has {total} pixels and NSIDE {header.get('NSIDE')}. A whole map has "
            "12 NSIDE² pixels, with NSIDE a power of 2."
        )
    if total > MAX_PIXELS:
        raise FitkitError(f"{path} has NSIDE {2**order}, past 4096. Use a multi-order map.")
    return np.int64(order)


def _in_sequence(order: Ints, index: Ints, values: Floats, path: Path) -> tuple[Ints, Ints, Floats]:
    """The pixels along the NESTED curve. None may cover another."""
    if ((index < 0) | (index >= 12 << 2 * order)).any():
        raise FitkitError(f"{path} has a pixel number that lies outside the sky. Check its NSIDE.")
    starts = pixels.starts(order, index)
    if (starts[1:] < starts[:-1]).any():
        sequence = np.argsort(starts)
        order = order[sequence]
        index = index[sequence]
        values = values[:, sequence]
        starts = starts[sequence]
    if (pixels.starts(order, index + 1)[:-1] > starts[1:]).any():
        raise FitkitError(f"{path} has pixels that overlap. Give each part of the sky once.")
    return order, index, values


def _distances(
    probability: Floats, mu: Floats, sigma: Floats, keys: dict[str, Any]
) -> dict[str, Any]:
    """The fields of a `Localisation` that tell the distance."""
    usable = np.isfinite(mu)
    if not usable.any():
        return {"no_distance": ~usable}
    peak, width = peak_and_width(np.where(usable, mu, 1.0), sigma)
    for values in (peak, width):
        values[~usable] = np.average(values[usable], weights=probability[usable])
    return {
        "distance_mpc": peak,
        "distance_width": width,
        "no_distance": ~usable,
        "stated_moments": _stated_moments(keys, distance_moments(probability, peak, width)),
    }


def _stated_moments(keys: dict[str, Any], of_pixels: Moments) -> Moments | None:
    """The header's moments of the distance, unless they cannot be this map's."""
    mean = keys["DISTMEAN"]
    std = keys["DISTSTD"]
    if not (isinstance(mean, int | float) and isinstance(std, int | float)):
        return None
    agrees = 1 / MAX_MEAN_RATIO < mean / of_pixels.mean_mpc < MAX_MEAN_RATIO
    if agrees and std > of_pixels.std_mpc / MAX_MEAN_RATIO:
        return Moments(float(mean), float(std))
    return None
