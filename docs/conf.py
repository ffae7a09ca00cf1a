"""Sphinx's settings. The pages are plain Markdown, so that they read as well on GitHub."""

project = html_title = "Rouse"
extensions = ["myst_parser", "sphinxcontrib.mermaid"]
html_theme = "furo"
html_show_copyright = False
highlight_language = "text"
myst_heading_anchors = 3
myst_fence_as_directive = ["mermaid"]
