"""Figures. Each draws on the axes that it is given, or on a new figure, and returns them."""

from fitkit import lazy_names

# Drawing a saved scan then loads neither the fitter nor Numba.
_EXPORTS = {
    "plots.bands": ["plot_bands"],
    "plots.contours": ["plot_contours", "plot_fixed_threshold"],
    "plots.distributions": ["plot_distribution"],
    "plots.profiles": ["plot_profile"],
    "plots.saving": ["save_figure"],
    "plots.spectra": ["plot_spectra", "plot_spectrum"],
    "plots.studies": ["plot_coverage", "plot_impacts", "plot_tail"],
    "plots.surfaces": ["plot_critical_surface", "plot_toy_counts"],
    "plots.systematics": ["plot_correlation", "plot_pulls"],
    "scan.slices": ["sliced"],
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _EXPORTS)
