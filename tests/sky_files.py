"""Sky maps with the columns and the header that healpy's `write_map` gives them."""

import numpy as np
from astropy.io import fits
from astropy_healpix import healpy

NAMES = ("PROB", "DISTMU", "DISTSIGMA")


def write_map(path, columns, header, *, units=(None,) * 3, nest=True, wide=False):
    """Write NESTED columns, in rings unless `nest`, and with 1,024 pixels a row if `wide`."""
    size = len(columns[0])
    nside = healpy.npix2nside(size)
    pixels = np.arange(size) if nest else healpy.ring2nest(nside, np.arange(size))
    shape, form = ((-1, 1024), "1024D") if wide else (-1, "D")
    table = fits.BinTableHDU.from_columns(
        [
            fits.Column(name, form, unit=unit, array=np.asarray(column)[pixels].reshape(shape))
            for name, unit, column in zip(NAMES, units, columns, strict=False)
        ]
    )
    table.header.update(
        PIXTYPE="HEALPIX",
        ORDERING="NESTED" if nest else "RING",
        EXTNAME="xtension",
        NSIDE=nside,
        FIRSTPIX=0,
        LASTPIX=size - 1,
        INDXSCHM="IMPLICIT",
        OBJECT="FULLSKY",
    )
    table.header.update(header)
    table.writeto(path)
