"""IceCube's JSON notices of its track search after a gravitational-wave alert."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fitkit.errors import FitkitError
from fitkit.files.paths import read_text, reading
from fitkit_models.emission.inputs.times import MAX_OFFSET_S, SECONDS_A_DAY, to_mjd
from fitkit_models.emission.inputs.window import Window

ROUNDING_S = 1.5  # a notice gives its times to the second


class Notice(NamedTuple):
    """What a notice says of its search: the alert, its time, and the seconds searched around it."""

    alert: str
    trigger_mjd: float
    start_s: float
    stop_s: float

    def require_fits(self, mjd: float | None, window: Window) -> None:
        """Refuse another event than the notice's, or a window that it did not search."""
        offset_s = 0.0 if mjd is None else (mjd - self.trigger_mjd) * SECONDS_A_DAY
        if abs(offset_s) > MAX_OFFSET_S:
            raise FitkitError(
                f"The notice is for {self.alert}, at MJD {self.trigger_mjd:.5f}, and the event is "
                f"at {mjd:.5f}. Give this event's own notice, or the right time."
            )
        slack = ROUNDING_S + abs(offset_s)
        if window.start_s < self.start_s - slack or window.stop_s > self.stop_s + slack:
            raise FitkitError(
                f"The notice for {self.alert} covers {self.start_s:.0f} to {self.stop_s:.0f} s, "
                f"and the window is {window.start_s:g} to {window.stop_s:g} s. Give a window "
                "within the notice's, or a table of all the neutrinos in yours."
            )


def read_notice(path: Path) -> tuple[Notice, dict[str, list[float]]]:
    """A notice of GCN's type `icecube.lvk_nu_track_search`, and the columns of its neutrinos."""
    with reading(path, "IceCube's JSON notice"):
        content = json.loads(read_text(path))
        try:
            return _notice(content, path), _columns(content, path)
        except KeyError as error:
            raise FitkitError(
                f"{path} has no entry {error}, as a notice of IceCube's track search for a "
                "gravitational-wave alert does. Give such a notice, or a table of neutrinos."
            ) from None


def _notice(content: dict[str, Any], path: Path) -> Notice:
    trigger, start, stop = (
        to_mjd(content[key], f"The {key} in {path}")
        for key in ("trigger_time", "observation_start", "observation_stop")
    )
    alert = str(content.get("ref_ID", "an alert"))
    return Notice(
        alert, trigger, (start - trigger) * SECONDS_A_DAY, (stop - trigger) * SECONDS_A_DAY
    )


def _columns(content: dict[str, Any], path: Path) -> dict[str, list[float]]:
    tracks = content.get("coincident_events") or []
    if len(tracks) != int(content["n_events_coincident"]):
        raise FitkitError(
            f"{path} lists {len(tracks)} neutrino(s), and its n_events_coincident is "
            f"{content['n_events_coincident']}. Fetch it again."
        )
    places = [track["localization"] for track in tracks]
    return {
        "dt_s": [track["event_dt"] for track in tracks],
        "ra_deg": [place["ra"] for place in places],
        "dec_deg": [place["dec"] for place in places],
        "sigma_deg": [_sigma_deg(place, path) for place in places],
    }


def _sigma_deg(place: dict[str, Any], path: Path) -> float:
    """The width of the Gaussian that holds as much in the same circle, or in an equal area."""
    # One radius, or an ellipse's two semi-axes and then its angle.
    axes = np.ravel(place["ra_dec_error"]).astype(float)[:2]
    held = float(place.get("containment_probability", 0.9))
    if not 0 < held < 1 or not axes.size or not (axes > 0).all():
        raise FitkitError(
            f"{path} has an error of {place['ra_dec_error']} that holds a probability of {held}. "
            "Give a positive radius in degrees, and a probability such as 0.9."
        )
    return float(axes.prod() ** (1 / len(axes)) / np.sqrt(-2 * np.log1p(-held)))
