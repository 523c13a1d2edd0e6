# SPDX-License-Identifier: GPL-2.0
"""Sphinx's settings, for `make doc`."""

project = "ib_ipoib_rs"
highlight_language = "none"
html_show_copyright = False
html_theme_options = {"page_width": "1100px"}
# It would turn the -- of options into dashes.
smartquotes = False
