site_name: gffzarr
strict: true
# Plain .html links, so that the built site also opens from disk.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false  # Web fonts would come from another host.
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - tutorial.md
  - Data:
      - ingest.md
      - release-sources.md
      - copying.md
      - analysis.md
      - network.md
  - Models:
      - loader.md
      - training.md
      - training-recipes.md
      - predicting.md
      - scoring.md
      - benchmark.md
  - New places:
      - forecast.md
      - new-rois.md
      - labels.md
      - rasters.md
      - forcing.md
      - curation.md
  - Reference:
      - api.md
      - store.md
      - performance.md
      - differences.md
      - architecture.md
      - CHANGELOG.md
