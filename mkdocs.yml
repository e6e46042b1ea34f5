site_name: monai_dbt
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_submodules: true
            heading_level: 2
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - data.md
  - training.md
  - prediction.md
  - evaluation.md
  - viewers.md
  - sharing.md
  - methods.md
  - featureless.md
  - simulator.md
  - accuracy.md
  - speed.md
  - limits.md
  - architecture.md
  - api.md
