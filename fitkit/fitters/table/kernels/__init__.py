"""The compiled branch and bound over a table's cells. docs/method.md derives it.

    search      the loop over toys and over cells; start here
    screening   which cells the surrogate χ² leaves in doubt
    descent     the exact minimum of one cell, with the steps of `quadratic`
    bounds      which cells the dual lower bound rules out
    products    the surrogate's features, before the search

Throughout, f is −2 ln L profiled over the nuisances, u its dual variables, and t the place in a
cell, from 0 to 1 along each axis.

These functions are compiled for the GPU too, so they allocate nothing and raise nothing. Each group
of them works on a named tuple of pointers, which an `open_...` function lays out in memory that the
caller provides. `load` and `store` move whole vectors, of `LANES` doubles or `SINGLE_LANES`
singles, and `load_wide` twice as many doubles. On a GPU, a vector of doubles must start at an even
index.
"""
